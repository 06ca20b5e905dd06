"""Putting a piece's ids in the order of their shards."""

import numpy as np
import pyarrow as pa

from graphops.graph import blocks
from graphops.hashing import mix, node_keys, shard_of
from graphops.io.ids import TEXT


def by_shard(ids: pa.Array, shards: int) -> tuple[np.ndarray, np.ndarray]:
    """An order that groups `ids` by shard, and where each group starts."""
    homes = shard_of(node_keys(ids), shards)
    return np.argsort(homes, kind="stable"), np.concatenate([[0], np.cumsum(np.bincount(homes, minlength=shards))])


def distinct_by_shard(ids: pa.Array, shards: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The distinct ids, where each shard's start, and each id's position among them."""
    if ids.type != TEXT and len(ids):
        values = ids.to_numpy().view(np.uint64)
        least, position_bits = values.min(), len(ids).bit_length()
        id_bits = int(values.max() - least).bit_length()
        if shards.bit_length() + id_bits + position_bits <= 64:
            return _by_one_sort(values, least, shards, id_bits, position_bits)
    encoded = ids.dictionary_encode()
    order, starts = by_shard(encoded.dictionary, shards)
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return encoded.dictionary.take(order), starts, position.take(encoded.indices.to_numpy())


def _by_one_sort(
    values: np.ndarray, least: np.uint64, shards: int, id_bits: int, position_bits: int
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Of shard, id and position in one word. With millions of ids that beats a hash table. Blocks stay in the cache."""
    packed = np.empty(len(values), np.uint64)
    for block in blocks(0, len(values)):
        homes = shard_of(mix(values[block]), shards).astype(np.uint64)
        places = np.arange(block.start, block.stop, dtype=np.uint64)
        packed[block] = (homes << id_bits | values[block] - least) << position_bits | places
    packed.sort()
    positions, count = np.empty(len(values), np.int32), 0
    for block in blocks(0, len(values)):
        places, named = (packed[block] & (1 << position_bits) - 1).view(np.int64), packed[block] >> position_bits
        is_first = np.append(not count or named[0] != packed[count - 1], named[1:] != named[:-1])
        positions[places] = np.cumsum(is_first, dtype=np.int32) + (count - 1)
        firsts = named[is_first]
        packed[count : count + len(firsts)] = firsts  # the distinct ids take the place of what has been read
        count += len(firsts)
    distinct = packed[:count]
    starts = np.searchsorted(distinct, np.arange(shards + 1, dtype=np.uint64) << id_bits)
    distinct &= (1 << id_bits) - 1
    distinct += least
    return pa.array(distinct.view(np.int64)), starts, positions
