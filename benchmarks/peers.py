"""What users would run instead, each by its own fastest path."""

import math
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


def logme(h: np.ndarray, classes: np.ndarray) -> float:
    """LogME (You et al. 2021): the log evidence of a Bayesian linear model for each class, per row."""
    h, rows = h.astype(np.float64), len(h)
    if h.shape[1] < rows:
        squares, right = np.linalg.eigh(h.T @ h)
        kept = squares > 1e-10 * squares[-1]
        left = h @ right[:, kept] / np.sqrt(squares[kept])
    else:
        squares, left = np.linalg.eigh(h @ h.T)
        left = left[:, kept := squares > 1e-10 * squares[-1]]
    squares, evidences = squares[kept], []
    for y in (np.unique(classes)[:, None] == classes).astype(np.float64):
        along = (y @ left) ** 2
        outside, prior, noise = max(y.sum() - along.sum(), 0), 1.0, 1.0
        for _ in range(100):
            shrink = noise * squares / (prior + noise * squares)
            weights, error = (shrink**2 * along / squares).sum(), ((1 - shrink) ** 2 * along).sum() + outside
            prior, noise = shrink.sum() / (weights + 1e-5), (rows - shrink.sum()) / (error + 1e-5)
        volume = np.log1p(noise * squares / prior).sum()
        evidences.append(
            (rows * math.log(noise / (2 * math.pi)) - volume - noise * error - prior * weights) / (2 * rows)
        )
    return float(np.mean(evidences))
