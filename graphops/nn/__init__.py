"""PyTorch Geometric layers and conversions. PyG is imported only when one of them is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphops.nn.conv import GRNNConv
    from graphops.nn.data import NORF, from_data, to_data

__all__ = ["NORF", "GRNNConv", "from_data", "to_data"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'graphops.nn' has no attribute {name!r}")
    return getattr(import_module("graphops.nn.conv" if name == "GRNNConv" else "graphops.nn.data"), name)
