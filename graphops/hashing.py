"""Stable hashes of node ids and settings, and the random numbers that are derived from them.

Every random choice is a pure function of a seed and node keys, so it does not depend on row order or sharding. Saved
embeddings depend on `node_keys`, `mix` and `salt`: changing one of them changes every user's vectors.
"""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CANONICAL_INTEGER = r"^(0|-?[1-9][0-9]*)$"  # text that is spelled exactly as an integer prints
# The increment (2^64 divided by the golden ratio), and the shifts and multipliers, of the SplitMix64 generator.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIXING_STEPS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)), (31, np.uint64(1)))
# Entry n keeps the first n bytes of a word.
_TAIL_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], dtype=np.uint64)
_MIXED_AT_ONCE = 1 << 15  # So few values stay in the CPU cache through all the steps of `mix`.


def mix(values: np.ndarray) -> np.ndarray:
    """Hash an array of uint64 with SplitMix64's output function, which maps distinct values to distinct hashes."""
    mixed = np.add(values, GOLDEN, order="C")
    flat = mixed.reshape(-1)
    for first in range(0, len(flat), _MIXED_AT_ONCE):
        block = flat[first : first + _MIXED_AT_ONCE]
        for shift, factor in MIXING_STEPS:
            block ^= block >> np.uint64(shift)
            block *= factor
    return mixed


def digest(*parts: Any) -> str:
    """Return a stable hash, of 16 hexadecimal digits, of JSON-like values and dataclasses."""
    text = json.dumps(parts, sort_keys=True, default=dataclasses.asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def salt(seed: int, *purpose: str | int) -> np.uint64:
    """Derive a 64-bit value from the seed and a label, so that each purpose gets independent random numbers."""
    return np.uint64(int(digest(int(seed), *purpose), 16))


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a NumPy random generator that is fixed by the seed and the purpose."""
    return np.random.default_rng(int(salt(seed, *purpose)))


def node_hash(keys: np.ndarray, seed: int, *purpose: str | int) -> np.ndarray:
    """Return a pseudo-random uint64 for each key, which is fixed by the seed and the purpose."""
    return mix(keys ^ salt(seed, *purpose))


def edge_hash(sources: np.ndarray, targets: np.ndarray, seed: int, purpose: str, *, ordered: bool) -> np.ndarray:
    """Hash each edge by the keys of its end points. Unless `ordered`, both directions get the same hash."""
    # A plain sum is symmetric in the two ends, and multiplying one of them breaks the symmetry.
    pair = sources * GOLDEN + targets if ordered else sources + targets
    return node_hash(pair, seed, purpose)


def to_unit(hashes: np.ndarray) -> np.ndarray:
    """Map uint64 hashes to floats that are uniform in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53  # the top 53 bits, which a float64 holds exactly


def smallest(hashes: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the `count` smallest hashes, in ascending order of hash.

    This is bottom-k sampling: the sample is uniform, and the samples of several shards can be merged.
    """
    chosen = np.argpartition(hashes, count)[:count] if count < len(hashes) else np.arange(len(hashes))
    return chosen[np.argsort(hashes[chosen], kind="stable")]


def node_keys(ids: pa.Array) -> np.ndarray:
    """Hash each int64 or string id to a uint64 key. The number 7 and the text "7" share a key; "007" has another."""
    if pa.types.is_integer(ids.type):
        return mix(ids.to_numpy().astype(np.int64, copy=False).view(np.uint64))
    ids = ids.cast(pa.large_string())
    if len(ids) > _MIXED_AT_ONCE and 2 * len(ids[:_MIXED_AT_ONCE].unique()) < _MIXED_AT_ONCE:
        coded = ids.dictionary_encode()  # The ids repeat, as foreign keys do, so each is hashed only once.
        return node_keys(coded.dictionary)[coded.indices.to_numpy()]
    keys = _text_keys(ids)
    numeric = _int64_positions(ids)
    keys[numeric] = node_keys(ids.take(numeric).cast(pa.int64()))
    return keys


def shard_of(keys: np.ndarray, shards: int) -> np.ndarray:
    """Return each key's shard. Shards are ranges of keys, so the nodes' order is the same for any number of them."""
    # This is floor(key / 2^64 · shards), computed from the key's top 32 bits so that the product cannot overflow.
    return (((keys >> np.uint64(32)) * np.uint64(shards)) >> np.uint64(32)).astype(np.uint16)


def _text_keys(ids: pa.Array) -> np.ndarray:
    """Hash all the strings at once, eight bytes at a time, reading directly from Arrow's buffers."""
    if not len(ids):
        return np.empty(0, np.uint64)
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    data = np.concatenate(
        [np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)]
    )
    # A view in which entry i is the eight bytes that start at byte i. The padding above keeps the last ones in bounds.
    words: np.ndarray = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    positions = offsets[:-1] - offsets[0]
    remaining = np.diff(offsets)
    keys = mix(~remaining.astype(np.uint64))
    active = np.arange(len(ids))
    while len(active):
        keys[active] = mix(keys[active] ^ (words[positions] & _TAIL_MASKS[np.minimum(remaining, 8)]))
        longer = remaining > 8
        active = active[longer]
        positions = positions[longer] + 8
        remaining = remaining[longer] - 8
    return keys


def _int64_positions(ids: pa.Array) -> np.ndarray:
    """Return the positions of the strings that are the canonical spelling of an int64."""
    plausible = pc.and_(pc.less_equal(pc.binary_length(ids), 20), pc.less(ids, ":"))  # ":" follows "9"
    positions = pc.indices_nonzero(plausible).to_numpy()
    positions = positions[pc.indices_nonzero(pc.match_substring_regex(ids.take(positions), CANONICAL_INTEGER))]
    values = ids.take(positions).cast(pa.decimal128(20, 0))
    low, high = (pa.scalar(bound, pa.decimal128(20, 0)) for bound in (-(2**63), 2**63 - 1))
    return positions[pc.indices_nonzero(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))]
