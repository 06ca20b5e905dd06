"""Layer 0: any rectangle of a candidate's input matrix, made on the spot."""

import numpy as np

from graphops.embedding.theory import NORF_BLOCK, Resolved
from graphops.graph import NodeInputs, Rows, blocks
from graphops.hashing import mix, node_hash, salt

_SIGNS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") * np.float32(2) - 1


def norf(keys: np.ndarray, dim: int, seed: int, columns: slice | None = None) -> np.ndarray:
    """Nearly orthogonal random features: ±1/√dim, one bit of a hash of (seed, key, column ÷ 64) each."""
    first, stop, _ = (columns or slice(dim)).indices(dim)
    words = np.stack([node_hash(keys, seed, "norf", i) for i in range(first // NORF_BLOCK, -(-stop // NORF_BLOCK))], 1)
    offset = first % NORF_BLOCK
    packed = words.astype("<u8", copy=False).view(np.uint8)[:, offset // 8 : -(-(offset + stop - first) // 8)]
    values = (_SIGNS_OF_BYTE * np.float32(dim**-0.5)).take(packed, axis=0).reshape(len(keys), packed.shape[1] * 8)
    return values[:, offset % 8 : offset % 8 + stop - first]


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


class InputMatrix:
    """A candidate's layer 0, indexed like an array: random columns first, then the node table's features."""

    def __init__(self, resolved: Resolved, nodes: NodeInputs) -> None:
        self._resolved, self._nodes = resolved, nodes
        self.shape = (len(nodes.keys), resolved.input_width)
        if resolved.candidate.features == "identity":
            # By rank of the key, so that a node's column does not depend on the order of the rows.
            self._identity_column = np.argsort(np.argsort(nodes.keys, kind="stable"))

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        rows, columns = index
        first, stop, _ = columns.indices(self.shape[1])
        border = self._resolved.random_width
        parts = []
        if first < border:
            parts.append(self._random(rows, slice(first, min(stop, border))))
        if stop > border:
            parts.append(self._contextual(rows, slice(max(first - border, 0), stop - border)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _random(self, rows: Rows, columns: slice) -> np.ndarray:
        candidate = self._resolved.candidate
        if candidate.features == "identity":
            return (self._identity_column[rows, None] == np.arange(columns.start, columns.stop)).astype(np.float32)
        make = norf_sphere if candidate.distribution == "sphere" else norf
        return make(self._nodes.keys[rows], self._resolved.random_width, self._resolved.seed, columns)

    def _contextual(self, rows: Rows, columns: slice) -> np.ndarray:
        assert self._nodes.features is not None and self._nodes.feature_norms is not None
        values = self._nodes.features[rows, columns]
        if not self._resolved.random_width:
            return values
        norms = self._nodes.feature_norms[rows]
        return values / np.where(norms > 0, norms, 1)[:, None] * np.float32(self._resolved.candidate.feature_scale)
