"""The `mlp` predictor."""

from dataclasses import dataclass

import numpy as np

from graphops.hashing import generator
from graphops.matrix.arrays import Array, namespace, on_host, take_columns, take_rows, to_device_of
from graphops.predict.predictors.base import Arrays, Examples, Fit, Predictor, Role, scaled_columns

_MIN_LABELS = 200  # `auto` tries the MLP from this many labels on; a judgement
# Without vectors, a timed question gets the MLP only within both of these limits, which are judgements.
_FEW_STATISTICS = 48
_MANY_LABELS = 15_000
_DROPOUT_WIDTH = 128  # above this many columns, input dropout is used; a judgement
_SHARES = {Role.EMBEDDING: 1.0, Role.OWN: 1.0, Role.AROUND: 1.0}  # the relative norm of each block of features


@dataclass(frozen=True)
class Mlp(Predictor):
    """A multilayer perceptron with one hidden layer, dropout and weight averaging."""

    name = "mlp"
    order = 1

    def suits(self, examples: Examples) -> bool:
        """Return whether there are enough labels, and the task is not a large timed question without vectors.

        On many statistics over time, an MLP mostly learns the periods, and is the slowest predictor. On a few, it finds
        interactions that trees miss for lack of labels.
        """
        is_small = len(examples.having(Role.NARROW)) <= _FEW_STATISTICS and len(examples.y) < _MANY_LABELS
        is_large_timed = examples.rows_repeat and not is_small
        return len(examples.y) >= _MIN_LABELS and (not is_large_timed or len(examples.having(Role.EMBEDDING)) > 0)

    def fit(self, examples: Examples, iterations: int | None = None) -> Fit:
        from graphops.scoring.mlp import MlpSettings, train_mlp

        used, mean, factors = (examples.without(Role.LABELS) if examples.can_memorise else examples).scaling(_SHARES)
        if len(used):  # rescale the features to a root mean square of 1
            factors /= np.float32(np.sqrt(np.square(examples.moments.spread[used] * factors).mean()))
        rate, dropout = (2e-3, 0.5) if len(used) > _DROPOUT_WIDTH else (4e-3, 0.0)
        settings = MlpSettings(rate, iterations or 100, least_steps=16, input_dropout=dropout, averaging=0.95)
        weights, epochs = train_mlp(
            scaled_columns(examples.x, used, mean, factors),
            examples.y,
            examples.kind,
            examples.columns,
            settings,
            stopping=examples.held,
            random=generator(examples.seed, "mlp"),
        )
        weights["first"] = weights["first"][: len(used)] * to_device_of(factors[:, None], examples.x)
        arrays = weights | {"used": used, "mean": mean}
        return Fit(arrays, on_host(self.logits(arrays, take_rows(examples.x, examples.held))), epochs)

    def logits(self, fitted: Arrays, x: Array) -> Array:
        on_device = {
            name: to_device_of(fitted[name], x) for name in ("mean", "first", "first_bias", "last", "last_bias")
        }
        hidden = (take_columns(x, fitted["used"]) - on_device["mean"]) @ on_device["first"] + on_device["first_bias"]
        return namespace(x).clip(hidden, 0, None, out=hidden) @ on_device["last"] + on_device["last_bias"]
