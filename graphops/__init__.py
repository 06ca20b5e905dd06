"""Node embeddings for large graphs, and a training-free score that ranks them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphops.errors import GraphopsError, InputError

if TYPE_CHECKING:
    from graphops.api import embed, read_graph, reconstruction, recoverability
    from graphops.graph import Graph
    from graphops.nn.loss import recoverability_loss
    from graphops.scoring.estimate import Estimate

__version__ = "0.4.0"
__all__ = [
    "Estimate",
    "Graph",
    "GraphopsError",
    "InputError",
    "embed",
    "read_graph",
    "reconstruction",
    "recoverability",
    "recoverability_loss",
]

# Loaded on first use, so that partition tasks and `--help` do not pay for importing torch.
_HOMES = {
    "Estimate": "scoring.estimate",
    "Graph": "graph",
    "embed": "api",
    "read_graph": "api",
    "reconstruction": "api",
    "recoverability": "api",
    "recoverability_loss": "nn.loss",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphops' has no attribute {name!r}")
    return getattr(import_module(f"graphops.{_HOMES[name]}"), name)
