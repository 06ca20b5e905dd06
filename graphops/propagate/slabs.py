"""The width of a slab, the memory that it takes, and the rescaling that keeps its values from overflowing.

A slab is a range of columns for all nodes, which one worker process (an *actor*) takes through every layer.
"""

import math

from graphops.errors import InputError
from graphops.runtime.units import PROCESS_BYTES, format_bytes
from graphops.runtime.workspace import Workspace

NARROWEST_SLAB = 8  # also the multiple to which widths are padded, so that rows load as vectors
# Exponents (limit, target): if a layer could take a slab past 2^limit, it is scaled so that it stays under 2^target.
# Both are judgements that leave headroom below overflow, which is at 2^128 in float32 and 2^16 in float16.
_EXPONENT_LIMITS = {"float32": (80, 60), "float16": (4, 3)}
_CPU_ROW_BYTES = 256  # a wider row no longer fits the vector registers
_CUDA_COLUMNS = 256  # the widest slab on a GPU; a judgement
_GPU_SHARE = 0.75  # of its free memory for slabs, leaving the rest for the graph; a judgement
_NODE_BYTES = 24  # for each node's key, coefficients and norm
# On a small graph a unit takes several slabs, up to this many values, to spread its overhead. The size is a judgement.
_UNIT_VALUES = 1 << 24


class Float16RangeError(Exception):
    """float16 cannot be used: the slab's values overflow or underflow in it, or this CPU does not support it."""


def value_bytes(precision: str) -> int:
    return 2 if precision == "float16" else 4


def widest_slab(device_type: str, precision: str) -> int:
    """Return the most columns that the kernels take in one slab on this type of device."""
    return _CPU_ROW_BYTES // value_bytes(precision) if device_type == "cpu" else _CUDA_COLUMNS


def padded(width: int) -> int:
    """Round a width over 4 up to a multiple of 8. Other widths compile to scalar loads, several times slower."""
    return -(-width // NARROWEST_SLAB) * NARROWEST_SLAB if width > NARROWEST_SLAB // 2 else width


def slab_memory(nodes: int, width: int, precision: str, device: str = "cpu") -> int:
    """Return the host memory that propagation needs: data for each node and, except on a GPU, two slabs."""
    slabs_on_host = 2 if device == "cpu" else 0
    return nodes * (slabs_on_host * padded(width) * value_bytes(precision) + _NODE_BYTES)


def width_on_gpu(nodes: int, width: int, precision: str, free_bytes: int) -> int:
    """Halve the width until two slabs fit in their share of the GPU's free memory."""
    while width > NARROWEST_SLAB and 2 * nodes * width * value_bytes(precision) > _GPU_SHARE * free_bytes:
        width = max(width // 2, NARROWEST_SLAB)
    return width


def fitting_width(nodes: int, columns: int, precision: str, workspace: Workspace) -> int:
    """Return the slab width: the widest allowed, halved until it fits the budget and gives each device a slab.

    The result may still exceed the budget, if the narrowest slab does.
    """
    width = workspace.slab_width or widest_slab(workspace.device.partition(":")[0], precision)
    while not workspace.slab_width and width > 16 and width * workspace.devices > columns:
        width //= 2
    while (
        width > NARROWEST_SLAB and slab_memory(nodes, min(width, columns), precision, workspace.device) > workspace.room
    ):
        width = max(width // 2, NARROWEST_SLAB)
    return min(width, columns)


def slab_width(nodes: int, columns: int, precision: str, workspace: Workspace) -> int:
    """Return the `fitting_width`, raising `InputError` if even that exceeds the memory budget."""
    width = fitting_width(nodes, columns, precision, workspace)
    if (needed := slab_memory(nodes, width, precision, workspace.device)) > workspace.room:
        raise InputError(
            f"an actor needs {format_bytes(PROCESS_BYTES + needed)} for {width} columns of {nodes:,} nodes, "
            f"and resources.memory is {format_bytes(workspace.memory)}. Raise it"
        )
    return width


def unit_columns(nodes: int, columns: int, width: int, actors: int) -> int:
    """Return how many columns one unit takes: a whole number of slabs, few enough to leave work for every actor."""
    return width * max(1, min(_UNIT_VALUES // (nodes * width), columns // (width * actors)))


def outgrows(bound: float, growth: float, precision: str) -> bool:
    """Return whether the next layer could take a slab past its limit.

    `bound` is log2 of the slab's largest magnitude, and `growth` is log2 of `Operator.growth`.
    """
    return bound + growth > _EXPONENT_LIMITS[precision][0]


def shift_before_layer(bound: float, growth: float, precision: str) -> int:
    """Return the power of two by which the next layer's output must be divided to stay in range, or 0."""
    return math.ceil(bound + growth - _EXPONENT_LIMITS[precision][1]) if outgrows(bound, growth, precision) else 0
