"""How wide a slab of columns may be, and the memory that it takes."""

from graphops.errors import InputError
from graphops.store.units import PROCESS_BYTES, format_bytes
from graphops.store.workspace import Workspace

NARROWEST_SLAB = 8
_CPU_ROW_BYTES = 256  # a wider row no longer fits the vector registers
_CUDA_COLUMNS = 256
_CARD_SHARE = 0.75  # of its free memory, for slabs; the rest is for the graph
_NODE_BYTES = 24  # keys, coefficients and norms
_UNIT_VALUES = 1 << 24  # on a small graph one unit takes several slabs


def value_bytes(precision: str) -> int:
    return 2 if precision == "float16" else 4


def widest_slab(device_type: str, precision: str) -> int:
    return _CPU_ROW_BYTES // value_bytes(precision) if device_type == "cpu" else _CUDA_COLUMNS


def slab_memory(nodes: int, width: int, precision: str, device: str = "cpu") -> int:
    """On the host. A GPU holds its slabs itself."""
    return PROCESS_BYTES + nodes * (2 * width * value_bytes(precision) * (device == "cpu") + _NODE_BYTES)


def width_on_card(nodes: int, width: int, precision: str, free_bytes: int) -> int:
    while width > NARROWEST_SLAB and 2 * nodes * width * value_bytes(precision) > _CARD_SHARE * free_bytes:
        width = max(width // 2, NARROWEST_SLAB)
    return width


def slab_width(nodes: int, columns: int, precision: str, workspace: Workspace) -> int:
    """The widest power of two that fits the budget and leaves a slab for each actor."""
    width = workspace.slab_width or widest_slab(workspace.device.partition(":")[0], precision)
    while not workspace.slab_width and width > 16 and width * workspace.actors > columns:
        width //= 2
    while (
        width > NARROWEST_SLAB
        and slab_memory(nodes, min(width, columns), precision, workspace.device) > workspace.memory
    ):
        width = max(width // 2, NARROWEST_SLAB)
    width = min(width, columns)
    if (needed := slab_memory(nodes, width, precision, workspace.device)) > workspace.memory:
        raise InputError(
            f"an actor needs {format_bytes(needed)} for {width} columns of {nodes:,} nodes, "
            f"and resources.memory is {format_bytes(workspace.memory)}. Raise it"
        )
    return width


def unit_columns(nodes: int, columns: int, width: int, actors: int) -> int:
    return width * max(1, min(_UNIT_VALUES // (nodes * width), columns // (width * actors)))
