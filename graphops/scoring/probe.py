"""An MLP probe: a small neural network that is trained to predict labels from an embedding, in order to score it.

The `recoverability` metric estimates the same quality more cheaply, without training. The probe does not share the
trainer in `mlp`, because nightly histories compare its scores with those of earlier releases.
"""

import threading

import numpy as np
import torch
from torch import Tensor, nn

from graphops.graph import TEST, TRAIN, TargetKind, blocks
from graphops.matrix.arrays import Array, cast, device_of, take_rows
from graphops.matrix.devices import to_tensor
from graphops.scoring.estimate import Measured
from graphops.scoring.grades import grade
from graphops.scoring.mlp import target_loss

TOO_FEW = "the probe needs at least two labelled training nodes and two test nodes"
_generator_lock = threading.Lock()  # guards torch's global random generator, which all threads share
# These hyperparameters are judgements. Changing one makes scores incomparable with stored histories.
_HIDDEN = 256
_BATCH_SIZE = 256
_MAX_EPOCHS = 200
_PATIENCE = 5
_MIN_STEPS_PER_EPOCH = 8


def probe(h: Array, y: np.ndarray, split: np.ndarray, kind: TargetKind, columns: int, seed: int) -> Measured:
    """Train an MLP on the TRAIN rows, with a tenth of them held out for early stopping, and score the TEST rows.

    Args:
        h: The embedding, with one row for each node.
        y: Each node's label.
        split: Each node's part of the split, such as `TRAIN` or `TEST`.
        kind: The kind of label.
        columns: The number of classes or targets.
        seed: The seed of the initial weights and of the order of the rows.
    """
    output = probe_outputs(h, y, split, kind, columns, seed=seed)
    return Measured.undefined(TOO_FEW) if output is None else grade(kind, output, y[split == TEST])


def probe_outputs(
    h: Array, y: np.ndarray, split: np.ndarray, kind: TargetKind, columns: int, *, seed: int
) -> np.ndarray | None:
    """Train the probe, and return its logits or values for the TEST rows, or None if there are too few rows."""
    train = np.flatnonzero(split == TRAIN)
    test = np.flatnonzero(split == TEST)
    if len(train) < 2 or len(test) < 2:
        return None
    centred = h - take_rows(h, train).mean(axis=0)
    spread = float((cast(take_rows(centred, train), "float64") ** 2).mean() ** 0.5) or 1.0
    shift = y[train].mean(axis=0) if kind == "real" else 0
    scale = (float(y[train].std()) or 1.0) if kind == "real" else 1
    x = to_tensor(centred / spread, device_of(h))
    target = to_tensor(((y - shift) / scale).astype(np.float32), x.device)
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _fit(x, target, train, kind, columns)
    with torch.no_grad():
        return model(x[to_tensor(test, x.device)]).cpu().numpy() * scale + shift


def _fit(x: Tensor, y: Tensor, train: np.ndarray, kind: TargetKind, columns: int) -> nn.Module:
    """Train the network on the rows `train`, and return it with the weights of its best epoch in validation."""
    shuffled = to_tensor(train[torch.randperm(len(train)).numpy()], x.device)
    validation, fitting = shuffled.tensor_split([max(1, len(train) // 10)])
    model = nn.Sequential(nn.Linear(x.shape[1], _HIDDEN), nn.ReLU(), nn.Dropout(0.5), nn.Linear(_HIDDEN, columns))
    model.to(x.device)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4, fused=True)
    best_loss = float("inf")
    best_epoch = 0
    best_state = model.state_dict()
    for epoch in range(_MAX_EPOCHS):
        model.train()
        order = fitting[to_tensor(torch.randperm(len(fitting)).numpy(), x.device)]
        for batch in blocks(0, len(order), min(_BATCH_SIZE, -(-len(order) // _MIN_STEPS_PER_EPOCH))):
            optimiser.zero_grad()
            target_loss(kind, model(x[order[batch]]), y[order[batch]]).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            loss = float(target_loss(kind, model(x[validation]), y[validation]))
        if loss < best_loss - 1e-4:
            best_loss = loss
            best_epoch = epoch
            best_state = {name: value.clone() for name, value in model.state_dict().items()}
        elif epoch - best_epoch >= _PATIENCE:
            break
    model.load_state_dict(best_state)
    return model
