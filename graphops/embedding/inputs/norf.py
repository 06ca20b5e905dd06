"""Nearly orthogonal random features."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from graphops.embedding.inputs.base import Input
from graphops.graph import Generated, GraphSize, Table2D, blocks
from graphops.hashing import mix, node_hash, salt
from graphops.partition.stored import StoredGraph
from graphops.spec import MAX_WIDTH, require_range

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

    def __init__(self, keys: np.ndarray, dim: int, seed: int) -> None:
        super().__init__((len(keys), dim), lambda rows, columns: norf(keys[rows], dim, seed, columns))
        self.keys, self.seed, self.magnitude = keys, seed, float(np.float32(dim**-0.5))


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


def corollary_dim(nodes: int, confidence: float, weight_norm: float = 1.0) -> int:
    """Corollary 1 of the first paper: d = (169‖w‖₁⁴/8)·(ln(n(n−1)/2) − ln(1−p))."""
    pairs = max(nodes * (nodes - 1) / 2, 1)
    return math.ceil(169 * weight_norm**4 / 8 * (math.log(pairs) - math.log(1 - confidence)))


@dataclass(frozen=True)
class Norf(Input):
    """`dim` random columns that depend on the seed and the node's id alone."""

    name = "norf"
    order = 0
    is_noise = True
    dim: int | Literal["auto"] = 256
    distribution: Literal["sign", "sphere"] = "sign"
    confidence: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim != "auto":
            require_range("dim", self.dim, 1, MAX_WIDTH)

    @property
    def width(self) -> int:
        return int(self.dim)

    def on(self, size: GraphSize) -> Self:
        if self.dim != "auto":
            return self
        return replace(self, dim=math.ceil(corollary_dim(size.nodes, self.confidence) / NORF_BLOCK) * NORF_BLOCK)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        keys, dim = graph.column("keys"), int(self.dim)
        if self.distribution == "sign":
            return Signs(keys, dim, seed)
        return Generated((graph.nodes, dim), lambda rows, columns: norf_sphere(keys[rows], dim, seed, columns))
