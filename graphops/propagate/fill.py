"""Loading input features into a slab, in the form that the first layer reads.

A slab is a range of columns for all nodes.
"""

import numpy as np
import torch
from torch import Tensor

from graphops.graph import Table2D, blocks
from graphops.matrix.arrays import DeviceTable, read_on
from graphops.matrix.devices import to_tensor
from graphops.matrix.norf import Signs, norf_bytes
from graphops.propagate.kernels.cpu import Bits
from graphops.propagate.operator import Operator

# The rows to load at once from the host, and from a source that produces them on the GPU. Both are judgements.
_HOST_ROWS = 1 << 13
_DEVICE_ROWS = 1 << 18


def fill(slab: Tensor, source: Table2D, columns: slice, operator: Operator | None, first: int = 0) -> None:
    """Copy `columns` of `source` into the slab, applying the operator's row scaling and node order if it has them.

    Row 0 of the slab, and of the operator's coefficients, belongs to node number `first`.
    """
    conjugate = operator.conjugate if operator else None
    places = operator.places if operator else None
    for rows in blocks(0, len(slab), _DEVICE_ROWS if slab.is_cuda and isinstance(source, DeviceTable) else _HOST_ROWS):
        values = to_tensor(
            read_on(str(slab.device), source, slice(first + rows.start, first + rows.stop), columns), slab.device
        )
        if conjugate is not None:
            values = values * to_tensor(conjugate[rows, None], slab.device)
        slab[rows if places is None else to_tensor(places[rows])] = values.to(slab.dtype)


def as_bits(source: Table2D, columns: slice, operator: Operator, dtype: torch.dtype) -> Bits | None:
    """Return random ±1 features packed at one bit for each value, or None if this slab cannot take that form.

    The columns must be unscaled signs that fill whole bytes. Their number must also be a power of two, since LLVM
    aborts on integer widths such as 40 bits.
    """
    width = columns.stop - columns.start
    if not isinstance(source, Signs) or operator.conjugate is not None or columns.start % 8 or width % 8:
        return None
    if width.bit_count() > 1:
        return None
    packed = np.empty((len(source.keys), (columns.stop - columns.start) // 8), np.uint8)
    for rows in blocks(0, len(packed)):
        sign_bytes = norf_bytes(source.keys[rows], source.seed, columns.start, columns.stop)
        packed[rows if operator.places is None else operator.places[rows]] = sign_bytes
    return Bits(torch.from_numpy(packed), torch.tensor(source.magnitude).to(dtype).item())
