"""The `mlp` predictor."""

from dataclasses import dataclass

import numpy as np

from graphops.hashing import generator
from graphops.predictors.base import Arrays, Examples, Fit, Predictor, Role

_LEAST_LABELS = 200
_WIDE = 128  # past this many columns, no single one should be relied on
_SHARES = {Role.EMBEDDING: 1.0, Role.OWN: 1.0, Role.AROUND: 1.0}


@dataclass(frozen=True)
class Mlp(Predictor):
    """One hidden layer, with dropout and averaged weights."""

    name = "mlp"
    order = 1

    def suits(self, examples: Examples) -> bool:
        return len(examples.y) >= _LEAST_LABELS

    def fit(self, examples: Examples, effort: int | None = None) -> Fit:
        from graphops.scoring.mlp import MlpSettings, train_mlp

        used, mean, factors = (examples.without(Role.LABELS) if examples.can_memorise else examples).scaling(_SHARES)
        x = examples.x[:, used]
        x -= mean
        x *= factors
        spread = np.sqrt(np.einsum("ij,ij->", x, x, dtype=np.float64) / max(x.size, 1)) or 1.0
        x /= np.float32(spread)
        rate, dropout = (1e-3, 0.5) if len(used) > _WIDE else (2e-3, 0.0)
        settings = MlpSettings(rate, effort or 100, least_steps=16, input_dropout=dropout, averaging=0.97)
        weights, epochs = train_mlp(
            x if len(used) else np.zeros((len(x), 1), np.float32),
            examples.y,
            examples.kind,
            examples.columns,
            settings,
            stopping=examples.held,
            random=generator(examples.seed, "mlp"),
            device=examples.device,
        )
        weights["first"] = weights["first"][: len(used)] * (factors / np.float32(spread))[:, None]
        arrays = weights | {"used": used, "mean": mean}
        return Fit(arrays, self.logits(arrays, examples.x[examples.held]), epochs)

    def logits(self, fitted: Arrays, x: np.ndarray) -> np.ndarray:
        hidden = (x[:, fitted["used"]] - fitted["mean"]) @ fitted["first"] + fitted["first_bias"]
        return np.maximum(hidden, 0, out=hidden) @ fitted["last"] + fitted["last_bias"]
