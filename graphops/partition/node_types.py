"""Detecting an id that is used for nodes of several types, which would otherwise be merged into one node."""

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.hashing import node_keys
from graphops.io.ids import TEXT, plain

UNKNOWN_TYPE = 0


def type_codes(types: pa.ChunkedArray) -> np.ndarray:
    """Return a hash of each type's name, or `UNKNOWN_TYPE` where it is null."""
    encoded = plain(types).cast(TEXT).dictionary_encode()
    # Setting the lowest bit keeps a hash from equalling UNKNOWN_TYPE. A null gets the index −1, which is the last code.
    codes = np.append(node_keys(encoded.dictionary).astype(np.uint32) | 1, np.uint32(UNKNOWN_TYPE))
    return codes[encoded.indices.fill_null(-1).to_numpy()]


def single_types(ids: pa.Array, positions: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the type of each of `ids`, given the type code at each mention of one. Refuse an id with two types."""
    positions = positions[codes != UNKNOWN_TYPE]
    codes = codes[codes != UNKNOWN_TYPE]
    types = np.full(len(ids), UNKNOWN_TYPE, np.uint32)
    types[positions] = codes
    # Each id now has one of its codes, so a mention with any other code is a conflict.
    for position in positions[types[positions] != codes][:1]:
        raise InputError(
            f"graph.edges gives the id {ids[position].as_py()!r} more than one type. If those are different nodes, set "
            "graph.columns.source_type and graph.columns.target_type to the columns of the types. If they are one "
            "node, set both to false"
        )
    return types
