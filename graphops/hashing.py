"""Hashes. Every random choice is a pure function of a seed and node keys, never of order or sharding.

Saved embeddings depend on `node_keys`, `mix` and `salt`: changing one changes every user's vectors.
"""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CANONICAL_INTEGER = r"^(0|-?[1-9][0-9]*)$"
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIXING_STEPS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)), (31, np.uint64(1)))
_TAIL_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], dtype=np.uint64)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, a bijection of uint64."""
    mixed = values + GOLDEN
    for shift, factor in MIXING_STEPS:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= factor
    return mixed


def digest(*parts: Any) -> str:
    """A short stable name for JSON-like values and dataclasses."""
    text = json.dumps(parts, sort_keys=True, default=dataclasses.asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def salt(seed: int, *purpose: str | int) -> np.uint64:
    """An independent stream for each purpose."""
    return np.uint64(int(digest(int(seed), *purpose), 16))


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int(salt(seed, *purpose)))


def node_hash(keys: np.ndarray, seed: int, *purpose: str | int) -> np.ndarray:
    return mix(keys ^ salt(seed, *purpose))


def edge_hash(sources: np.ndarray, targets: np.ndarray, seed: int, purpose: str, *, ordered: bool) -> np.ndarray:
    """A hash of the end points' keys. Unless `ordered`, both directions of an edge hash alike."""
    pair = sources * GOLDEN + targets if ordered else sources + targets
    return node_hash(pair, seed, purpose)


def to_unit(hashes: np.ndarray) -> np.ndarray:
    """Uniform in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def smallest(hashes: np.ndarray, count: int) -> np.ndarray:
    """Positions of the `count` smallest hashes, in order: a uniform sample that merges across shards."""
    chosen = np.argpartition(hashes, count)[:count] if count < len(hashes) else np.arange(len(hashes))
    return chosen[np.argsort(hashes[chosen], kind="stable")]


def node_keys(ids: pa.Array) -> np.ndarray:
    """A uint64 for each int64 or string id. The number 7 and the text "7" share a key; "007" has another."""
    if pa.types.is_integer(ids.type):
        return mix(ids.to_numpy().astype(np.int64, copy=False).view(np.uint64))
    ids = ids.cast(pa.large_string())
    keys = _text_keys(ids)
    numeric = _int64_positions(ids)
    keys[numeric] = node_keys(ids.take(numeric).cast(pa.int64()))
    return keys


def shard_of(keys: np.ndarray, shards: int) -> np.ndarray:
    """Shards are ranges of keys, so the nodes' overall order is the same for any number of shards."""
    return (((keys >> np.uint64(32)) * np.uint64(shards)) >> np.uint64(32)).astype(np.uint16)


def _text_keys(ids: pa.Array) -> np.ndarray:
    """Absorbs eight bytes of every string at a time, straight from Arrow's buffers."""
    if not len(ids):
        return np.empty(0, np.uint64)
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    data = np.concatenate(
        [np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)]
    )
    words: np.ndarray = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    positions, remaining = offsets[:-1] - offsets[0], np.diff(offsets)
    keys = mix(~remaining.astype(np.uint64))
    active = np.arange(len(ids))
    while len(active):
        keys[active] = mix(keys[active] ^ (words[positions] & _TAIL_MASKS[np.minimum(remaining, 8)]))
        longer = remaining > 8
        active, positions, remaining = active[longer], positions[longer] + 8, remaining[longer] - 8
    return keys


def _int64_positions(ids: pa.Array) -> np.ndarray:
    plausible = pc.and_(pc.less_equal(pc.binary_length(ids), 20), pc.less(ids, ":"))  # ":" follows "9"
    positions = pc.indices_nonzero(plausible).to_numpy()
    positions = positions[pc.indices_nonzero(pc.match_substring_regex(ids.take(positions), CANONICAL_INTEGER))]
    values = ids.take(positions).cast(pa.decimal128(20, 0))
    low, high = (pa.scalar(bound, pa.decimal128(20, 0)) for bound in (-(2**63), 2**63 - 1))
    return positions[pc.indices_nonzero(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))]
