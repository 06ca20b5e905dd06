"""Turning the probabilities of two classes into decisions, and measuring what those decisions would have earned."""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from graphops.errors import InputError
from graphops.io.labels import Target
from graphops.predict.predictors import Arrays
from graphops.settings import Settings, require_range

_WORDS_FOR_YES = frozenset({"1", "1.0", "true", "t", "yes", "y"})
_GAINS_POINTS = 20  # The gains curve has a point for every 5% of the rows.
_TOP_SHARE = 0.1


@dataclass(frozen=True)
class Payoff(Settings):
    """The value of acting on a prediction, as in `predict.payoff`.

    Attributes:
        gain: What acting on an entity brings in if it turns out to be positive.
        cost: What acting on an entity costs, whether it is positive or not.
    """

    gain: float
    cost: float

    def __post_init__(self) -> None:
        require_range("predict.payoff.gain", self.gain, 0)
        require_range("predict.payoff.cost", self.cost, 0)
        if self.cost >= self.gain:
            raise InputError(
                f"predict.payoff has a gain of {self.gain:g} and a cost of {self.cost:g}, so acting can never pay. "
                "The gain is what acting on a positive brings in, before the cost is subtracted"
            )

    @property
    def threshold(self) -> float:
        """The probability at which the expected gain of acting equals its cost."""
        return self.cost / self.gain

    def profit(self, outcomes: np.ndarray) -> float:
        """Return the profit of acting on rows with these outcomes. Probabilities give the expected profit."""
        return float(self.gain * outcomes.sum(dtype=np.float64) - self.cost * len(outcomes))


class Profit(TypedDict):
    """What acting at the payoff's threshold would have earned on the labelled rows that were predicted unseen."""

    gain: float
    cost: float
    rows: int
    acted_on: int
    profit: float
    profit_of_acting_on_all: float


class DecisionReport(TypedDict):
    """The keys that a two-class output adds to its section of `metrics.json`."""

    threshold: NotRequired[float]
    positive_class: NotRequired[Any]
    gains: NotRequired[list[list[float]]]  # pairs of a share of the rows, by falling score, and the recall within it
    top_tenth: NotRequired[dict[str, float]]  # the precision and recall of the top 10% by score, and the base rate
    payoff: NotRequired[Profit]


def has_two_classes(target: Target | None) -> bool:
    return target is not None and target.kind == "classes" and target.columns == 2


@dataclass(frozen=True)
class DecisionRule:
    """Predicts the `positive` one of two classes wherever its probability reaches the `threshold`."""

    target: Target
    positive: int
    threshold: float
    payoff: Payoff | None = None

    @staticmethod
    def of(target: Target, stack: Arrays, shares: np.ndarray, payoff: Payoff | None) -> "DecisionRule | None":
        """Return the rule of a fitted model, or None unless its target has two classes.

        Args:
            target: The kind of label, and its classes.
            stack: The model's parameters, which hold a threshold for a class that is too rare to be the likeliest.
            shares: The share of each class in training. If no class means yes, the rarer one is the positive class.
            payoff: If it is given, it sets the threshold.
        """
        if not has_two_classes(target):
            return None
        means_yes = [str(name).casefold() in _WORDS_FOR_YES for name in target.classes]
        positive = means_yes.index(True) if any(means_yes) else int(shares[1] <= shares[0])
        if payoff:
            return DecisionRule(target, positive, payoff.threshold, payoff)
        # The threshold is 0.5, unless either class is so rare that it has a lower threshold of its own.
        class_thresholds = stack.get("thresholds", np.full(2, np.inf))
        return DecisionRule(
            target, positive, float(min(class_thresholds[positive], max(1 - class_thresholds[1 - positive], 0.5)))
        )

    def is_positive(self, output: np.ndarray) -> np.ndarray:
        return output[:, self.positive].astype(np.float64) >= self.threshold

    def classes(self, output: np.ndarray) -> np.ndarray:
        """Return the code of each row's predicted class."""
        return np.where(self.is_positive(output), self.positive, 1 - self.positive)

    def describe(self) -> DecisionReport:
        positive_class = self.target.class_values()[self.positive].as_py()
        return DecisionReport(threshold=self.threshold, positive_class=positive_class)

    def evaluate(
        self, y: np.ndarray, output: np.ndarray, periods: np.ndarray | None = None, is_recent: np.ndarray | None = None
    ) -> DecisionReport:
        """Measure the decisions on labelled rows, whose `output` comes from models that did not see their labels.

        Rows are ranked within their own period, as they would be in use. The gains curve counts only the rows that are
        marked `is_recent`, and the profit counts all rows.
        """
        report = DecisionReport()
        outcomes = y == self.positive
        if self.payoff:
            is_acted_on = self.is_positive(output)
            report["payoff"] = Profit(
                gain=self.payoff.gain,
                cost=self.payoff.cost,
                rows=len(y),
                acted_on=int(is_acted_on.sum()),
                profit=self.payoff.profit(outcomes[is_acted_on]),
                profit_of_acting_on_all=self.payoff.profit(outcomes),
            )
        recent = slice(None) if is_recent is None else is_recent
        periods = np.zeros(len(y), int) if periods is None else periods
        return report | _gains(outcomes[recent], output[recent, self.positive], periods[recent])


def _gains(outcomes: np.ndarray, scores: np.ndarray, periods: np.ndarray) -> DecisionReport:
    """Return the cumulative gains curve and the figures of the top 10%, unless all outcomes are alike."""
    if outcomes.all() or not outcomes.any():
        return DecisionReport()
    ranks = np.empty(len(scores), int)
    sizes = np.empty(len(scores), int)
    for period in np.unique(periods):
        rows = np.flatnonzero(periods == period)
        ranks[rows[np.argsort(-scores[rows], kind="stable")]] = np.arange(len(rows))
        sizes[rows] = len(rows)

    def is_in_top(share: float) -> np.ndarray:
        return ranks < np.maximum(np.round(share * sizes), 1)

    shares = (np.arange(1, _GAINS_POINTS + 1) / _GAINS_POINTS).tolist()
    is_top = is_in_top(_TOP_SHARE)
    return DecisionReport(
        gains=[[0.0, 0.0], *([share, round(float(is_in_top(share)[outcomes].mean()), 4)] for share in shares)],
        top_tenth={
            "recall": float(is_top[outcomes].mean()),
            "precision": float(outcomes[is_top].mean()),
            "base_rate": float(outcomes.mean()),
        },
    )
