"""Nearly orthogonal random features (NORF), as a matrix that is made on the spot from hashes of the nodes' keys."""

import numpy as np

from graphops.graph import ByNode, Generated, blocks
from graphops.hashing import GOLDEN, MIXING_STEPS, mix, node_hash, salt
from graphops.matrix.arrays import Array, namespace, on_device

NORF_BLOCK = 64  # columns that one hash yields
SIGNS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") * np.float32(2) - 1


def norf_bytes(keys: np.ndarray, seed: int, first: int, stop: int) -> np.ndarray:
    """The bytes that hold the signs of those columns."""
    words = np.stack([node_hash(keys, seed, "norf", i) for i in range(first // NORF_BLOCK, -(-stop // NORF_BLOCK))], 1)
    offset = first % NORF_BLOCK
    return words.astype("<u8", copy=False).view(np.uint8)[:, offset // 8 : -(-(offset + stop - first) // 8)]


def norf(keys: np.ndarray, dim: int, seed: int, columns: slice | None = None) -> np.ndarray:
    """Nearly orthogonal random features: ±1/√dim, one bit of a hash of (seed, key, column ÷ 64) each."""
    first, stop, _ = (columns or slice(dim)).indices(dim)
    packed = norf_bytes(keys, seed, first, stop)
    values = (SIGNS_OF_BYTE * np.float32(dim**-0.5)).take(packed, axis=0).reshape(len(keys), packed.shape[1] * 8)
    return values[:, first % 8 : first % 8 + stop - first]


class Signs(Generated):
    """`norf` of all nodes. Kernels know it, and have faster ways to it."""

    def __init__(self, keys: ByNode, dim: int, seed: int) -> None:
        super().__init__((len(keys), dim), lambda rows, columns: norf(keys[rows], dim, seed, columns))
        self.keys, self.seed, self.magnitude = keys, seed, float(np.float32(dim**-0.5))

    def read_on(self, device: str, rows: slice, columns: slice) -> Array:
        """Only the keys cross to the GPU. Signed integers wrap as unsigned ones do."""
        words = range(columns.start // NORF_BLOCK, -(-columns.stop // NORF_BLOCK))
        salts = np.array([salt(self.seed, "norf", word) for word in words]).view(np.int64)
        mixed = on_device(self.keys[rows][:, None].view(np.int64), device) ^ on_device(salts, device)
        mixed += int(GOLDEN.view(np.int64))
        for shift, factor in MIXING_STEPS:
            mixed ^= (mixed >> shift) & ((1 << 64 - shift) - 1)
            mixed *= int(factor.view(np.int64))
        signs = on_device(SIGNS_OF_BYTE * np.float32(self.magnitude), device)
        values, first = signs[mixed.view(namespace(mixed).uint8).int()].flatten(1), columns.start % NORF_BLOCK
        return values[:, first : first + columns.stop - columns.start]


def norf_sphere(keys: np.ndarray, dim: int, seed: int, columns: slice | None = None) -> np.ndarray:
    """Uniform on the unit sphere: Box–Muller normals from a hash of (seed, key, column ÷ 2), scaled to unit rows."""
    first, stop, _ = (columns or slice(dim)).indices(dim)
    pair_salts = mix(np.arange((dim + 1) // 2, dtype=np.uint64) ^ salt(seed, "sphere"))
    values = np.empty((len(keys), stop - first), np.float32)
    for rows in blocks(0, len(keys), max(1, (1 << 17) // dim)):
        halves = mix(keys[rows, None] ^ pair_salts).astype("<u8", copy=False).view("<u4")
        uniform = ((halves >> 9).astype(np.float32) + 0.5) * np.float32(2**-23)
        radius, angle = np.sqrt(-2 * np.log(uniform[:, 0::2])), np.float32(2 * np.pi) * uniform[:, 1::2]
        normal = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(len(radius), -1)[:, :dim]
        values[rows] = normal[:, first:stop] / np.linalg.norm(normal, axis=1, keepdims=True)
    return values
