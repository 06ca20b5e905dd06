"""Grouping the ids of one piece of a table by the shard that they belong to."""

import numpy as np
import pyarrow as pa

from graphops.graph import blocks
from graphops.hashing import mix, node_keys, shard_of
from graphops.io.ids import TEXT


def by_shard(ids: pa.Array, shards: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a permutation that groups `ids` by shard, and the offset at which each group starts."""
    id_shards = shard_of(node_keys(ids), shards)
    return np.argsort(id_shards, kind="stable"), np.concatenate(
        [[0], np.cumsum(np.bincount(id_shards, minlength=shards))]
    )


def distinct_by_shard(ids: pa.Array, shards: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the distinct ids grouped by shard, each group's offset, and each input id's position among them."""
    if ids.type != TEXT and len(ids):
        values = ids.to_numpy().view(np.uint64)
        smallest_id = values.min()
        position_bits = len(ids).bit_length()
        id_bits = int(values.max() - smallest_id).bit_length()
        if shards.bit_length() + id_bits + position_bits <= 64:
            return _distinct_by_sorting(values, smallest_id, shards, id_bits, position_bits)
    encoded = ids.dictionary_encode()
    order, starts = by_shard(encoded.dictionary, shards)
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return encoded.dictionary.take(order), starts, position.take(encoded.indices.to_numpy())


def _distinct_by_sorting(
    values: np.ndarray, smallest_id: np.uint64, shards: int, id_bits: int, position_bits: int
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Do the work of `distinct_by_shard` for integer ids, by sorting words that pack a shard, an id and a position.

    With millions of ids this is faster than a hash table. The other steps go block by block, to stay in the cache.
    """
    packed = np.empty(len(values), np.uint64)
    for block in blocks(0, len(values)):
        id_shards = shard_of(mix(values[block]), shards).astype(np.uint64)
        places = np.arange(block.start, block.stop, dtype=np.uint64)
        # From the highest bits to the lowest: the shard, the id's offset from the smallest id, and its position.
        packed[block] = (id_shards << id_bits | values[block] - smallest_id) << position_bits | places
    packed.sort()
    positions = np.empty(len(values), np.int32)
    count = 0
    for block in blocks(0, len(values)):
        places = (packed[block] & (1 << position_bits) - 1).view(np.int64)
        shard_and_id = packed[block] >> position_bits
        # A block's first word is compared with the last distinct id of the blocks before it.
        is_first = np.append(not count or shard_and_id[0] != packed[count - 1], shard_and_id[1:] != shard_and_id[:-1])
        positions[places] = np.cumsum(is_first, dtype=np.int32) + (count - 1)
        firsts = shard_and_id[is_first]
        packed[count : count + len(firsts)] = firsts  # the distinct ids overwrite words that were already read
        count += len(firsts)
    distinct = packed[:count]
    starts = np.searchsorted(distinct, np.arange(shards + 1, dtype=np.uint64) << id_bits)
    distinct &= (1 << id_bits) - 1
    distinct += smallest_id
    return pa.array(distinct.view(np.int64)), starts, positions
