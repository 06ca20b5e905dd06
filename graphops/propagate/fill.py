"""Putting an input's columns into a slab."""

import numpy as np
import torch
from torch import Tensor

from graphops.graph import Table2D, blocks
from graphops.hashing import GOLDEN, MIXING_STEPS, salt
from graphops.matrix.devices import to_tensor
from graphops.matrix.norf import NORF_BLOCK, SIGNS_OF_BYTE, Signs, norf_bytes
from graphops.propagate.kernels.cpu import Bits
from graphops.propagate.operator import Operator

_HOST_ROWS = 1 << 13
_DEVICE_ROWS = 1 << 18


def fill(slab: Tensor, source: Table2D, columns: slice, operator: Operator | None) -> None:
    conjugate, places = (operator.conjugate, operator.places) if operator else (None, None)
    for rows in blocks(0, len(slab), _DEVICE_ROWS if slab.is_cuda and isinstance(source, Signs) else _HOST_ROWS):
        if slab.is_cuda and isinstance(source, Signs):
            values = signs_on(slab.device, source, rows, columns)
        else:
            values = to_tensor(source[rows, columns], slab.device)
        if conjugate is not None:
            values = values * to_tensor(conjugate[rows, None], slab.device)
        slab[rows if places is None else to_tensor(places[rows])] = values.to(slab.dtype)


def as_bits(source: Table2D, columns: slice, operator: Operator, dtype: torch.dtype) -> Bits | None:
    """None unless the slab would hold whole bytes of plain signs. LLVM aborts on counts of bits such as 40."""
    width = columns.stop - columns.start
    if not isinstance(source, Signs) or operator.conjugate is not None or columns.start % 8 or width % 8:
        return None
    if width.bit_count() > 1:
        return None
    packed = np.empty((len(source.keys), (columns.stop - columns.start) // 8), np.uint8)
    for rows in blocks(0, len(packed)):
        found = norf_bytes(source.keys[rows], source.seed, columns.start, columns.stop)
        packed[rows if operator.places is None else operator.places[rows]] = found
    return Bits(torch.from_numpy(packed), torch.tensor(source.magnitude).to(dtype).item())


def signs_on(device: torch.device, source: Signs, rows: slice, columns: slice) -> Tensor:
    """`source[rows, columns]`, of which only the keys cross to the device. Signed integers wrap as unsigned ones do."""
    words = range(columns.start // NORF_BLOCK, -(-columns.stop // NORF_BLOCK))
    salts = np.array([salt(source.seed, "norf", word) for word in words]).view(np.int64)
    mixed = to_tensor(source.keys[rows, None].view(np.int64), device) ^ to_tensor(salts, device)
    mixed += int(GOLDEN.view(np.int64))
    for shift, factor in MIXING_STEPS:
        mixed ^= (mixed >> shift) & ((1 << 64 - shift) - 1)
        mixed *= int(factor.view(np.int64))
    values = to_tensor(SIGNS_OF_BYTE * np.float32(source.magnitude), device)[mixed.view(torch.uint8).int()].flatten(1)
    first = columns.start % NORF_BLOCK
    return values[:, first : first + columns.stop - columns.start]
