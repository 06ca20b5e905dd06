"""What users would run instead, each by its own fastest path."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from torch import Tensor

from graphops.graph import Shard


def write_edge_text(edges: pa.Table, path: Path) -> Path:
    csv.write_csv(edges, path, csv.WriteOptions(include_header=False, delimiter=" "))
    return path


def cleora_graph(path: Path) -> Any:
    import pycleora

    return pycleora.SparseMatrix.from_files([str(path)], "complex::reflexive::node")


def cleora_defaults(shard: Shard) -> np.ndarray:
    """256 columns after 40 whitened iterations. It has no vector for an isolated node, which gets zeros."""
    import pycleora

    lines = (f"{a} {b}" for a, b in zip(shard.indices, shard.targets(), strict=True) if a < b)
    graph = pycleora.SparseMatrix.from_iterator(lines, "complex::reflexive::node")
    h = np.zeros((shard.size, 256), np.float32)
    h[np.array(graph.entity_ids, int)] = pycleora.embed(graph, num_workers=torch.get_num_threads())
    return h


def prone(
    shard: Shard, seed: int = 0, width: int = 256, order: int = 10, mu: float = 0.2, theta: float = 0.5
) -> np.ndarray:
    """ProNE (Zhang et al. 2019) with its paper's settings: a sparse factorisation, then a Chebyshev band filter."""
    from scipy import sparse, special
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    links = sparse.csr_matrix((np.ones(len(shard.indices), np.float32), shard.indices, shard.indptr), (shard.size,) * 2)
    walk = normalize(links, "l1")
    noise = np.asarray(walk.sum(axis=0)).ravel() ** 0.75
    walk.data = np.log(walk.data) - np.log(noise[walk.indices] / noise.sum())
    left, values, _ = randomized_svd(walk, width, n_iter=5, random_state=seed)
    start = normalize(left * np.sqrt(values))

    looped = links + sparse.identity(shard.size, np.float32)
    shifted = (1 - mu) * sparse.identity(shard.size, np.float32) - normalize(looped, "l1")
    before, term = start, 0.5 * (shifted @ (shifted @ start)) - start
    filtered = special.iv(0, theta) * before - 2 * special.iv(1, theta) * term
    for degree in range(2, order):
        before, term = term, shifted @ (shifted @ term) - 2 * term - before
        filtered += (-1) ** degree * 2 * special.iv(degree, theta) * term
    left, values, _ = np.linalg.svd(looped @ (start - filtered), full_matrices=False)
    return normalize(left * np.sqrt(values)).astype(np.float32)


def mean_csr(shard: Shard, index_type: torch.dtype, device: str = "cpu") -> Tensor:
    values = torch.tensor(np.repeat(1 / shard.degrees.clip(1), shard.degrees), dtype=torch.float32)
    indptr, indices = (torch.tensor(array, dtype=index_type) for array in (shard.indptr, shard.indices))
    return torch.sparse_csr_tensor(indptr, indices, values, (shard.size,) * 2, check_invariants=False).to(device)


def rho_by_eigh(h: Tensor, y: Tensor) -> float:
    """ρ alone in float32, as the second paper computes it. Leading dimensions are batches."""
    squares = (h * h).sum(-1)
    distances = squares[..., None] + squares[..., None, :] - 2 * h @ h.mT
    eigenvalues, vectors = torch.linalg.eigh(torch.exp(-distances / distances.mean((-1, -2), keepdim=True)))
    residuals = y - vectors @ (eigenvalues.clamp(0, 1)[..., None] * (vectors.mT @ y))
    return residuals.square().mean(-2).sqrt().mean().item()
