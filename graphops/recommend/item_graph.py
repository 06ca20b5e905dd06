"""Item similarities and item embeddings from the bipartite graph of entities and the items that they have had."""

import numpy as np
from scipy import sparse

from graphops.graph import blocks
from graphops.matrix.norf import norf

# The similar items kept for each item, and the width of the embeddings. These and the values below are judgements.
COMPANIONS = 40
DIM = 48
_LAYERS = 6
_SHRINKAGE = 5.0  # in entities; it shrinks the similarity of rare items, for which one shared entity is weak evidence
_PRODUCTS_AT_ONCE = 1 << 23  # bounds the memory of one block of the item × item product


def strongest_in_rows(matrix: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's `count` largest entries, padded with -1 and 0.

    The entries must be positive. They are compared by their top 20 bits, and ties go to the one that is stored first.
    """
    columns = np.full((matrix.shape[0], count), -1, np.int32)
    values = np.zeros((matrix.shape[0], count), np.float32)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # Positive floats sort as their bits do, and one sort of packed integers is far faster than a sort by two keys.
    position_in_row = np.arange(matrix.nnz) - matrix.indptr[rows]
    position_bits = int(matrix.shape[1]).bit_length()
    # Subtracting from the largest int32 reverses the order, and the shift keeps 20 of the 31 bits.
    descending = (np.int64(0x7FFFFFFF) - matrix.data.astype(np.float32).view(np.int32)) >> 11
    packed = np.sort((rows << 20 | descending) << position_bits | position_in_row)
    is_kept = position_in_row < count
    entries = (packed[is_kept] & ((1 << position_bits) - 1)) + matrix.indptr[rows[is_kept]]
    columns[rows[is_kept], position_in_row[is_kept]] = matrix.indices[entries]
    values[rows[is_kept], position_in_row[is_kept]] = matrix.data[entries]
    return columns, values


def companions(had: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's most similar items and their similarities, from the entity × item matrix `had`.

    The similarity is a shrunk cosine of co-occurrence, in which entities with many items count for less.
    """
    lengths = np.diff(had.indptr)
    by_item = (sparse.diags_array(1 / np.sqrt(lengths.clip(1))) @ had).T.tocsr()
    norms = np.sqrt(by_item.sum(axis=1))
    step = _PRODUCTS_AT_ONCE * had.shape[1] // max(int(np.square(lengths, dtype=np.int64).sum()), 1)
    top_by_block = []
    for items in blocks(0, had.shape[1], int(np.clip(step, 1, 1 << 14))):
        similarity = by_item[items] @ had
        rows = np.repeat(np.arange(items.start, items.stop), np.diff(similarity.indptr))
        similarity.data *= (rows != similarity.indices) / (norms[rows] * norms[similarity.indices] + _SHRINKAGE**0.5)
        similarity.eliminate_zeros()
        top_by_block.append(strongest_in_rows(similarity, COMPANIONS))
    return np.vstack([columns for columns, _ in top_by_block]), np.vstack([values for _, values in top_by_block])


def embed_items(had: sparse.csr_array, keys: np.ndarray, seed: int) -> np.ndarray:
    """Embed the items by propagating random features to their entities and back several times.

    This is subspace iteration: the columns are orthonormalised after each round, or they would all converge to the
    leading singular vector, which is little more than popularity.
    """
    entity_scaling, item_scaling = (sparse.diags_array(had.sum(axis=axis).clip(1) ** -0.25) for axis in (1, 0))
    graph = (entity_scaling @ had @ item_scaling).astype(np.float32)
    vectors = norf(keys.view(np.uint64), DIM, seed)
    for _ in range(_LAYERS):
        smoothed = (graph.T @ (graph @ vectors)).astype(np.float64)
        eigenvalues, eigenvectors = np.linalg.eigh(smoothed.T @ smoothed)
        is_nonzero = eigenvalues > 1e-9 * eigenvalues[-1]
        vectors = (smoothed @ (eigenvectors * is_nonzero / np.sqrt(np.where(is_nonzero, eigenvalues, 1)))).astype(
            np.float32
        )
    return vectors
