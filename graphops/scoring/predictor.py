"""The model behind `predict`: an MLP with averaged weights, which is stored as plain arrays."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from graphops.graph import TargetKind
from graphops.scoring.probe import target_loss

HIDDEN = 256
_BATCH = 256
_LEAST_STEPS = 16  # in an epoch
_MAX_EPOCHS = 100
_PATIENCE = 5
_WIDE = 128  # past this many columns, no single one should be relied on

Weights = Mapping[str, np.ndarray]


def fit_predictor(h: np.ndarray, y: np.ndarray, kind: TargetKind, columns: int, *, seed: int, device: str) -> Weights:
    """A tenth of the rows decide when to stop. `h` is overwritten."""
    mean = h.mean(axis=0, dtype=np.float64).astype(np.float32)
    h -= mean
    spread = float(np.sqrt(np.einsum("ij,ij->", h, h, dtype=np.float64) / h.size)) or 1.0
    h /= np.float32(spread)
    shift, scale = (y.mean(axis=0), y.std(axis=0) + 1e-30) if kind == "real" else (np.zeros(1), np.ones(1))
    targets = y if kind == "classes" else (y - shift) / scale
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        first, last = _train(torch.from_numpy(h).to(device), torch.tensor(targets).float().to(device), kind, columns)
    weights = {
        "mean": mean,
        "first": first["weight"].T / spread,
        "first_bias": first["bias"],
        "last": last["weight"].T * scale,
        "last_bias": last["bias"] * scale + shift,
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _train(x: torch.Tensor, y: torch.Tensor, kind: TargetKind, columns: int) -> list[dict[str, np.ndarray]]:
    inputs, outputs = nn.Linear(x.shape[1], HIDDEN), nn.Linear(HIDDEN, columns)
    model = nn.Sequential(nn.Dropout(0.2 if x.shape[1] > _WIDE else 0), inputs, nn.ReLU(), nn.Dropout(0.5), outputs)
    model.to(x.device)
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.97)).eval()
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    validation, fitting = torch.randperm(len(x)).tensor_split([max(1, len(x) // 10)])
    best: list[dict[str, np.ndarray]] = []
    best_loss, best_epoch = float("inf"), 0
    for epoch in range(_MAX_EPOCHS):
        for batch in fitting[torch.randperm(len(fitting))].split(min(_BATCH, -(-len(fitting) // _LEAST_STEPS))):
            optimiser.zero_grad()
            target_loss(kind, model(x[batch]), y[batch]).backward()
            optimiser.step()
            averaged.update_parameters(model)
        with torch.no_grad():
            loss = float(target_loss(kind, averaged(x[validation]), y[validation]))
        if loss < best_loss * (1 - 1e-3) or not best:
            best_loss, best_epoch = loss, epoch
            layers = [layer for layer in averaged.modules() if isinstance(layer, nn.Linear)]
            best = [
                {name: value.cpu().numpy().copy() for name, value in layer.state_dict().items()} for layer in layers
            ]
        elif epoch - best_epoch >= _PATIENCE:
            break
    return best


def predict(weights: Weights, h: np.ndarray, kind: TargetKind) -> np.ndarray:
    """Probabilities, or the values of real targets."""
    hidden = np.maximum((h - weights["mean"]) @ weights["first"] + weights["first_bias"], 0)
    output = torch.from_numpy(hidden @ weights["last"] + weights["last_bias"])
    return (
        output.softmax(dim=1) if kind == "classes" else output.sigmoid() if kind == "multilabel" else output
    ).numpy()
