"""Training a multilayer perceptron (MLP) with one hidden layer, whose weights are returned as plain arrays."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from graphops.graph import TargetKind
from graphops.matrix.arrays import Array, device_of
from graphops.matrix.devices import as_array, to_tensor
from graphops.scoring.calibration import prior_logits

_BATCH_SIZE = 256  # the most rows in a minibatch; a judgement
_PATIENCE = 3  # epochs without improvement before training stops; a judgement
# A layer with this many inputs is initialised with random signs, which are cheaper to upload than uniform values and
# have the same variance. The threshold is a judgement.
_MIN_INPUTS_FOR_SIGNS = 64


@dataclass(frozen=True)
class MlpSettings:
    """The hyperparameters of `train_mlp`."""

    learning_rate: float
    epochs: int  # the maximum, before early stopping
    least_steps: int  # minibatches shrink so that an epoch has about this many steps or more
    hidden: int = 256
    input_dropout: float = 0.0
    dropout: float = 0.5
    averaging: float = 0.0  # the decay of the exponential moving average of the weights, which is what is kept


def target_loss(kind: TargetKind, output: Tensor, y: Tensor) -> Tensor:
    """Return the mean cross-entropy, binary cross-entropy or squared error, according to the kind of target."""
    if kind == "classes":
        return functional.cross_entropy(output, y.long())
    return (functional.binary_cross_entropy_with_logits if kind == "multilabel" else functional.mse_loss)(output, y)


def _flags_on(device: str, flags: np.ndarray) -> Tensor:
    """Return booleans as float zeros and ones on the device. They are uploaded as packed bits."""
    bits = to_tensor(np.packbits(flags, bitorder="little"), device)[:, None] >> torch.arange(8, device=device)
    return (bits & 1).flatten()[: len(flags)].float()


class _Dropout:
    """Dropout by a random window on one long mask, since drawing a new mask would take longer than the step."""

    def __init__(self, rate: float, width: int, random: np.random.Generator, device: str) -> None:
        self._random = random
        self._rate = rate
        kept = random.random(4 * _BATCH_SIZE * width if rate else 0, np.float32) >= rate
        self._mask = _flags_on(device, kept) / (1 - rate)

    def __call__(self, values: Tensor) -> Tensor:
        if not self._rate:
            return values
        start = int(self._random.integers(len(self._mask) - values.numel()))
        return values * self._mask[start : start + values.numel()].view(values.shape)


class _Network:
    """The MLP and its AdamW state. All randomness comes from `random`, as threads share torch's own generator."""

    def __init__(
        self, inputs: int, bias: np.ndarray, settings: MlpSettings, random: np.random.Generator, device: str
    ) -> None:
        def initial(rows: int, columns: int) -> np.ndarray | Tensor:
            if rows < _MIN_INPUTS_FOR_SIGNS:
                return random.uniform(-(rows**-0.5), rows**-0.5, (rows, columns)).astype(np.float32)
            signs = 2 * _flags_on(device, random.random(rows * columns, np.float32) < 0.5) - 1
            return signs.view(rows, columns) * (3 * rows) ** -0.5

        start = initial(inputs, settings.hidden), np.zeros(settings.hidden), initial(settings.hidden, len(bias)), bias
        self._settings = settings
        self._parameters = [to_tensor(values, device).float().requires_grad_() for values in start]
        self.averaged = [values.detach().clone() for values in self._parameters]
        self._moments = [[torch.zeros_like(values) for values in self._parameters] for _ in range(2)]
        self._steps = [torch.zeros((), device=device) for _ in self._parameters]
        self._drop_inputs = _Dropout(settings.input_dropout, inputs, random, device)
        self._drop_hidden = _Dropout(settings.dropout, settings.hidden, random, device)

    def step(self, x: Tensor, y: Tensor, kind: TargetKind) -> None:
        first, first_bias, last, last_bias = self._parameters
        hidden = self._drop_hidden(torch.addmm(first_bias, self._drop_inputs(x), first).relu())
        gradients = torch.autograd.grad(target_loss(kind, torch.addmm(last_bias, hidden, last), y), self._parameters)
        with torch.no_grad():  # the AdamW class would import torch's compiler, which takes seconds
            adamw(
                self._parameters,
                [gradient.contiguous() for gradient in gradients],
                self._moments[0],
                self._moments[1],
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._settings.learning_rate,
                weight_decay=0.01,
                eps=1e-8,
                maximize=False,
            )
            for mean, values in zip(self.averaged, self._parameters, strict=True):
                mean.lerp_(values, 1 - self._settings.averaging)

    def loss(self, x: Tensor, y: Tensor, kind: TargetKind) -> Tensor:
        """Return the loss of the averaged weights, without dropout."""
        first, first_bias, last, last_bias = self.averaged
        return target_loss(kind, torch.addmm(first_bias, x, first).relu() @ last + last_bias, y)


class _EarlyStopping:
    """Keeps the weights of the epoch with the best validation loss, and says when to stop.

    Losses are read only at an epoch at which training could stop, which avoids most GPU synchronisations.
    """

    def __init__(self, epochs: int, weights: list[Tensor]) -> None:
        self.weights = weights
        self.epoch = epochs
        self._epochs = epochs
        self._loss = float("inf")
        self._unread: dict[int, tuple[Tensor, list[Tensor]]] = {}

    def should_stop(self, epoch: int, loss: Tensor, weights: list[Tensor]) -> bool:
        """Record an epoch's validation loss and weights, and return whether the patience has run out."""
        self._unread[epoch] = loss, [values.clone() for values in weights]
        if epoch < min(self._epochs, (self.epoch if self._loss < float("inf") else 1) + _PATIENCE):
            return False
        losses = torch.stack([loss for loss, _ in self._unread.values()]).tolist()
        for (number, (_, epoch_weights)), epoch_loss in zip(self._unread.items(), losses, strict=True):
            if epoch_loss < self._loss * (1 - 1e-3):
                self.weights = epoch_weights
                self.epoch = number
                self._loss = epoch_loss
        self._unread.clear()
        return epoch - self.epoch >= _PATIENCE


def train_mlp(
    x: Array,
    y: np.ndarray,
    kind: TargetKind,
    columns: int,
    settings: MlpSettings,
    *,
    stopping: np.ndarray,
    random: np.random.Generator,
) -> tuple[dict[str, Array], int]:
    """Train an MLP with `columns` outputs, and return its weights and the epoch that they are from.

    The rows where `stopping` is True are the validation set for early stopping, and are not trained on. `x` should be
    standardised, and so should `y` for regression.
    """
    device = device_of(x)
    training = np.flatnonzero(~stopping)
    validation = to_tensor(np.flatnonzero(stopping), device)
    network = _Network(x.shape[1], prior_logits(y[training], kind, columns), settings, random, device)
    inputs = to_tensor(x, device)
    targets = to_tensor(y.astype(np.float32), device)
    batch_size = min(_BATCH_SIZE, -(-len(training) // settings.least_steps))
    best = _EarlyStopping(settings.epochs, network.averaged)
    for epoch in range(1, settings.epochs + 1):
        for batch in to_tensor(random.permutation(training), device).split(batch_size):
            network.step(inputs[batch], targets[batch], kind)
        if len(validation) and best.should_stop(
            epoch, network.loss(inputs[validation], targets[validation], kind), network.averaged
        ):
            break
    names = ("first", "first_bias", "last", "last_bias")
    return {name: as_array(values) for name, values in zip(names, best.weights, strict=True)}, best.epoch
