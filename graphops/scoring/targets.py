"""Validating the embedding and the labels that a caller passes in, and converting them for the estimator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphops.errors import InputError


def as_embedding(h: Any) -> Tensor:
    """Return `h` as a finite float32 or float64 tensor of shape (rows, width), or raise `InputError`."""
    h = h if isinstance(h, Tensor) else torch.from_numpy(np.array(h))
    h = h[:, None] if h.ndim == 1 else h
    if h.ndim != 2 or not h.numel():
        raise InputError(f"h has shape {tuple(h.shape)}; expected (rows, width) with at least one of each")
    h = h if h.dtype == torch.float64 else h.float()
    if not all(bound.isfinite() for bound in torch.aminmax(h.detach())):
        raise InputError("h holds NaN or infinite values")
    return h


def as_labels(y: Any, rows: int) -> np.ndarray:
    """Return `y` as class codes if it is one-dimensional and not floating, and otherwise as float rows.

    An unknown label is −1 among class codes, and NaN in float rows.
    """
    y = y.detach().cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != rows:
        raise InputError(f"y has shape {y.shape}; expected ({rows},) or ({rows}, columns), to match h")
    if y.ndim == 1 and y.dtype.kind != "f":
        known = y >= 0 if y.dtype.kind == "i" else np.array([value is not None for value in y], bool)
        codes = np.full(rows, -1)
        codes[known] = np.unique(y[known], return_inverse=True)[1]
        return codes
    y = y.astype(np.float64).reshape(rows, -1)
    if np.isinf(y).any():
        raise InputError("y holds infinite values")
    return y


def target_columns(labels: np.ndarray) -> np.ndarray:
    """Return the transposed target matrix, with classes one-hot. All-zero columns have no residual, and are dropped."""
    if labels.ndim == 1:
        return (np.unique(labels)[:, None] == labels).astype(np.float64)
    return np.ascontiguousarray(labels.T[labels.any(axis=0)], np.float64)
