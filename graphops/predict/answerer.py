"""The fitted model of a timed question: its scaler, its blend of predictors, and its prediction intervals.

The folds' models and the final one are fitted by the same procedure, so the backtest measures what is deployed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphops.io.labels import Target
from graphops.predict.folds import Folds, Known
from graphops.predict.intervals import fit_intervals, intervals
from graphops.predict.outliers import without_freaks
from graphops.predict.predictors import Arrays, Examples, Moments
from graphops.predict.reasons import effects
from graphops.predict.scaler import Scaler
from graphops.predict.stack import Stack, fit_stack, predictors_for, prefixed, recentred, refit_stack, try_stack, under
from graphops.scoring.calibration import as_matrix

# The level of the predictions is set on the latest quarter of the rows, but on at least this many. It is a judgement.
_LEVEL_ROWS = 2000


@dataclass(frozen=True)
class Answerer:
    """A model that predicts from a table of features. All its parameters are in `arrays`, so it can be saved."""

    arrays: Arrays
    target: Target

    @staticmethod
    def fit(
        rows: pa.Table,
        known: Known,
        columns: tuple[Sequence[str], Sequence[str]],
        target: Target,
        folds: Folds,
        model: str,
    ) -> "Answerer":
        """Fit a model, tuning the predictors, their blend and their early stopping on held-out rows, and then refit.

        The held-out rows are the latest of `rows` where possible. `columns` holds the names of all features, and then
        the names of those that are past amounts of the target.
        """
        scaler = Scaler.fit(rows, *columns)
        y = known["labels"]
        label_means = as_matrix(y, target.columns).mean(axis=0, dtype=np.float64)
        if target.kind == "real":
            y = without_freaks(y, known["keys"], known["asked"], folds.usable_from(known))
        x = scaler(rows)
        roles = scaler.arrays["roles"]
        all_examples = Examples(
            x,
            Moments.of(x),
            roles,
            y,
            target.kind,
            target.columns,
            np.zeros(len(y), bool),
            folds.seed,
            rows_repeat=True,
        )
        is_held, is_earlier = folds.held_back(known)
        used = is_held | is_earlier
        tuning = replace(all_examples, x=x[used], y=y[used], held=is_held[used])
        tuned = fit_stack(tuning, predictors_for(model, all_examples))
        distinct_share = len(np.unique(known["keys"][is_held])) / is_held.sum()
        stack = refit_stack(all_examples, [try_stack(tuned, x[is_held], y[is_held])], distinct_share)
        latest = np.argsort(-known["asked"], kind="stable")[: max(len(y) // 4, _LEVEL_ROWS)]
        stack = recentred(stack, x[latest], y[latest])
        arrays = prefixed("scaler/", scaler.arrays) | prefixed("main/", stack.arrays)
        if target.kind == "real" and target.columns == 1:
            arrays |= prefixed("intervals/", fit_intervals(tuned(x[is_held])[:, 0], y[is_held, 0]))
        return Answerer(
            arrays | {"typical": all_examples.moments.mean.astype(np.float32), "shares": label_means}, target
        )

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler(under("scaler/", self.arrays))

    @cached_property
    def stack(self) -> Stack:
        return Stack(under("main/", self.arrays), self.target.kind)

    def __call__(self, rows: pa.Table) -> np.ndarray:
        return self.stack(self.scaler(rows))

    def intervals(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of each prediction's interval, or NaN if the model was saved without them."""
        if not (fitted := under("intervals/", self.arrays)):
            return np.full((2, len(output)), np.nan, np.float32)  # type: ignore[return-value]
        return intervals(fitted, output[:, 0], self.stack.arrays["least"][0], self.stack.arrays["most"][0])

    def effects(self, rows: pa.Table, names: Sequence[str]) -> np.ndarray:
        """Return the effect of each named group of features on each row. It is 0 for a group that is not used."""
        groups = {name: self.scaler.groups.get(name, np.arange(0)) for name in names}
        return effects(self.stack, self.scaler(rows), self.arrays["typical"], groups, self.target.kind)
