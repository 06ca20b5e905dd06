"""Nearly orthogonal random features (NORF): random vectors that are generated on demand by hashing node keys.

A node's vector depends only on the seed and its key (the hash of its id), so it is the same in any shard and any run.
"""

import numpy as np

from graphops.graph import ByNode, Generated, blocks
from graphops.hashing import GOLDEN, MIXING_STEPS, mix, node_hash, salt
from graphops.matrix.arrays import Array, namespace, on_device

NORF_BLOCK = 64  # each 64-bit hash gives the signs of this many columns
# A lookup table from a byte to its 8 bits as ±1.
SIGNS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") * np.float32(2) - 1


def norf_bytes(keys: np.ndarray, seed: int, first: int, stop: int) -> np.ndarray:
    """Return the signs of columns `first` to `stop` as packed bits, with one row for each key, in whole bytes."""
    words = np.stack([node_hash(keys, seed, "norf", i) for i in range(first // NORF_BLOCK, -(-stop // NORF_BLOCK))], 1)
    offset = first % NORF_BLOCK
    return words.astype("<u8", copy=False).view(np.uint8)[:, offset // 8 : -(-(offset + stop - first) // 8)]


def norf(keys: np.ndarray, dim: int, seed: int, columns: slice | None = None) -> np.ndarray:
    """Return each key's random features, or some `columns` of them. Each is ±1/√dim, by one bit of a hash."""
    first, stop, _ = (columns or slice(dim)).indices(dim)
    packed = norf_bytes(keys, seed, first, stop)
    values = (SIGNS_OF_BYTE * np.float32(dim**-0.5)).take(packed, axis=0).reshape(len(keys), packed.shape[1] * 8)
    return values[:, first % 8 : first % 8 + stop - first]


class Signs(Generated):
    """The `norf` matrix of all nodes, generated on demand. The CPU kernel recognises it, and reads it as bits."""

    def __init__(self, keys: ByNode, dim: int, seed: int) -> None:
        super().__init__((len(keys), dim), lambda rows, columns: norf(keys[rows], dim, seed, columns))
        self.keys = keys
        self.seed = seed
        self.magnitude = float(np.float32(dim**-0.5))

    def read_on(self, device: str, rows: slice, columns: slice) -> Array:
        """Generate a block on a GPU, uploading the keys instead of the values.

        This repeats `hashing.mix` in int64, which overflows to the same bits as uint64. The mask makes `>>` unsigned.
        """
        words = range(columns.start // NORF_BLOCK, -(-columns.stop // NORF_BLOCK))
        salts = np.array([salt(self.seed, "norf", word) for word in words]).view(np.int64)
        mixed = on_device(self.keys[rows][:, None].view(np.int64), device) ^ on_device(salts, device)
        mixed += int(GOLDEN.view(np.int64))
        for shift, factor in MIXING_STEPS:
            mixed ^= (mixed >> shift) & ((1 << 64 - shift) - 1)
            mixed *= int(factor.view(np.int64))
        signs = on_device(SIGNS_OF_BYTE * np.float32(self.magnitude), device)
        values = signs[mixed.view(namespace(mixed).uint8).int()].flatten(1)
        first = columns.start % NORF_BLOCK
        return values[:, first : first + columns.stop - columns.start]


def norf_sphere(keys: np.ndarray, dim: int, seed: int, columns: slice | None = None) -> np.ndarray:
    """Return a uniformly random unit vector for each key, or some `columns` of it.

    Each hash gives two normal values by the Box–Muller transform, and the rows are then normalised.
    """
    first, stop, _ = (columns or slice(dim)).indices(dim)
    pair_salts = mix(np.arange((dim + 1) // 2, dtype=np.uint64) ^ salt(seed, "sphere"))
    values = np.empty((len(keys), stop - first), np.float32)
    for rows in blocks(0, len(keys), max(1, (1 << 17) // dim)):
        halves = mix(keys[rows, None] ^ pair_salts).astype("<u8", copy=False).view("<u4")
        # The top 23 bits of each half of a hash give a float32 that lies strictly between 0 and 1.
        uniform = ((halves >> 9).astype(np.float32) + 0.5) * np.float32(2**-23)
        radius = np.sqrt(-2 * np.log(uniform[:, 0::2]))
        angle = np.float32(2 * np.pi) * uniform[:, 1::2]
        normal = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(len(radius), -1)[:, :dim]
        values[rows] = normal[:, first:stop] / np.linalg.norm(normal, axis=1, keepdims=True)
    return values
