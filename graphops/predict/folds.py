"""Cross-validation folds, which decide the labels that each model may train on, for nodes and timed questions.

There is one model for each fold, which sees none of that fold's labels, and a final model that sees them all. A
labelled row is predicted by its own fold's model, and any other row by the final one. So no label leaks into its own
prediction.

Without times, rows are assigned by a hash of their entity, so that no entity is in both training and validation. With
times, validation is walk-forward: a fold is a period, and its model sees only labels that were known when it began.

A timed question is an entity at a cutoff time, and the array `asked` holds those cutoffs. An open question is one whose
label is not known yet.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphops.graph import is_labelled
from graphops.hashing import node_hash, to_unit
from graphops.scoring.leaks import outcomes_of

# The values of these constants are judgements.
_MANY_LABELS = 2000  # above this there are three folds instead of five, which is faster and costs little accuracy
_PERIOD_QUANTILES = (0.25, 0.5, 0.7, 0.85)  # the quantiles of the questions' times at which later periods start
_VERY_MANY_LABELS = 20_000  # above this many labels, the periods start at `_FEWER_QUANTILES`
_FEWER_QUANTILES = (0.5, 0.8)
_EARLY_QUANTILES = (0.01, 0.05, 0.15, 0.3)  # where further periods start, if every past question is to be predicted
_EARLY_LABELS = 200  # such an early period needs at least this many labels before it
_MIN_FORWARD_SHARE = 0.05  # walk-forward validation must be able to score at least this share of the labels
_HELD_SHARE = 0.2  # the share of a model's rows that is held out for tuning
_RECENT_ROWS = 500  # the headline score uses the latest periods that together have this many rows
_DELAY_PERIODS = 20  # label delays are compared within this many periods, which removes any trend over time
_DELAY_GAP = 0.1  # a delay that depends on the outcome differs by at least this share of the mean delay
_MIN_Z_SCORE = 4.0  # such a delay's correlation with the outcome is at least this many standard errors
_MIN_EARLIER_SHARE = 0.45  # tuning on the latest rows needs this share of the labels to be known before them
_MAX_HELD_SHARE = 0.6  # a split by entity that holds out more than this share is replaced by a split by row
LEAST_LABELS = 10  # the fewest labels that a model is trained on
NO_MODEL = -1  # the model number of a question that was asked before there were labels to learn from

# Arrays about some rows: their entities' `keys`, the `labels` that may be trained on, and for timed questions the times
# at which each was `asked` and its label became `known`.
ExampleArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Folds:
    """The assignment of rows to `count` folds. Models 0 to `count` − 1 belong to the folds, and `count` is final."""

    count: int
    seed: int
    starts: Sequence[float] = ()  # for walk-forward validation, the time from which each model predicts
    delay: float = 0.0  # no label counts as known until this long after its question

    @staticmethod
    def for_labels(labels: int, seed: int) -> "Folds":
        """Return folds by entity, as many as suit this number of labels."""
        return Folds(3 if labels > _MANY_LABELS else 5, seed)

    @property
    def models(self) -> range:
        return range(self.count + 1)

    def answered_by(self, known: ExampleArrays) -> np.ndarray:
        """Return the number of the model that predicts each row."""
        if self.starts:
            return np.searchsorted(self.starts, known["asked"], "right") - 1
        fold = (node_hash(known["keys"], self.seed, "folds") % np.uint64(self.count)).astype(int)
        return np.where(is_labelled(known["labels"]), fold, self.count)

    def model_at(self, cutoff: float) -> int:
        """Return the number of the model that predicts the open questions with this cutoff."""
        return int(np.searchsorted(self.starts, cutoff, "right")) - 1 if self.starts else self.count

    def known_to(self, known: ExampleArrays, model: int) -> np.ndarray:
        """Mark the rows whose labels the given model may train on."""
        is_known = self.usable_from(known) <= self.starts[model] if self.starts else self.answered_by(known) != model
        return is_labelled(known["labels"]) & is_known

    def usable_from(self, known: ExampleArrays) -> np.ndarray:
        """Return the time from which each label may be trained on, which is always after its question."""
        return np.maximum(np.nextafter(known["asked"], np.inf), np.fmax(known["known"], known["asked"] + self.delay))

    def held_back(self, known: ExampleArrays) -> tuple[np.ndarray, np.ndarray]:
        """Split one model's training rows for tuning, and return masks of the held-out rows and of those to fit.

        With times, the latest rows are held out, unless too few labels were known before them. Otherwise the split is
        by entity.
        """
        if self.starts:
            start = np.quantile(known["asked"], 1 - _HELD_SHARE, method="lower")
            is_held = known["asked"] >= start
            is_earlier = self.usable_from(known) <= start
            if is_earlier.mean() >= _MIN_EARLIER_SHARE:
                return is_held, is_earlier
        draws = to_unit(node_hash(known["keys"], self.seed, "held"))
        is_held = draws <= np.quantile(draws, _HELD_SHARE, method="lower")
        if is_held.mean() > _MAX_HELD_SHARE:  # one entity has most of the rows, so split by row instead
            is_held = np.arange(len(draws)) % 5 == 0
        return is_held, ~is_held


def folds_over_time(
    labelled: ExampleArrays,
    others_asked: np.ndarray,
    end: float,
    seed: int,
    *,
    has_label_times: bool,
    is_backtest: bool = False,
) -> tuple[Folds, np.ndarray]:
    """Return walk-forward folds if the labels allow them, or else folds by entity, and a mask of the mature labels.

    A label is mature if enough time has passed for either outcome to be recorded. `others_asked` holds the times of the
    questions that are not trained on, and `end` is the end of the data. `has_label_times` says whether the time at
    which each label became known is given; if not, the delay is inferred from the gap after the last label. With
    `is_backtest` the prediction of every past question is wanted, so the early ones get models of their own.
    """
    asked = labelled["asked"]
    by_entity = Folds.for_labels(len(labelled["asked"]), seed)
    later_cutoffs = others_asked[others_asked > asked.max()]
    is_mature = np.ones(len(asked), bool)
    if has_label_times:
        delay = _slowest_outcome(labelled)
        is_mature = asked + delay <= labelled["known"].max() if delay else is_mature
    elif (gap := _usual_gap(labelled)) is None:
        delay = 0.0  # Hardly any entity is asked about twice, so nothing suggests that a label covers a window.
    elif (delay := float(later_cutoffs.min(initial=max(end, later_cutoffs.max(initial=end))) - asked.max())) < gap / 2:
        return by_entity, is_mature  # the labels reach the end of the data, so their horizon cannot be inferred
    forward = replace(by_entity, delay=delay)
    usable_times = np.sort(forward.usable_from(labelled)[is_mature])
    asked = asked[is_mature]
    # A question can be predicted and scored only if enough labels were known by its cutoff.
    scorable_cutoffs = (
        asked[asked >= usable_times[LEAST_LABELS - 1]] if len(usable_times) >= LEAST_LABELS else asked[:0]
    )
    if len(scorable_cutoffs) < max(LEAST_LABELS, _MIN_FORWARD_SHARE * len(asked)):
        return by_entity, is_mature
    quantiles = _FEWER_QUANTILES if len(asked) > _VERY_MANY_LABELS else _PERIOD_QUANTILES
    early = [
        each for each in _EARLY_QUANTILES if is_backtest and each * len(asked) >= _EARLY_LABELS and each < quantiles[0]
    ]
    starts = np.quantile(asked, (0, *early, *quantiles), method="lower").clip(scorable_cutoffs.min())
    # One more model starts at the first later cutoff, and the final model starts once every label is known.
    starts = np.unique([*starts, *np.sort(later_cutoffs)[:1].clip(max=usable_times[-1]), usable_times[-1]]).tolist()
    return replace(forward, count=len(starts) - 1, starts=starts), is_mature


def _usual_gap(labelled: ExampleArrays) -> float | None:
    """Return the median time between one entity's questions, or None if hardly any entity is asked about twice."""
    order = np.lexsort((labelled["asked"], labelled["keys"]))
    gaps = np.diff(labelled["asked"][order])[np.diff(labelled["keys"][order]) == 0]
    return float(np.median(gaps)) if len(gaps) > 0.02 * len(order) else None


def _slowest_outcome(labelled: ExampleArrays) -> float:
    """Return the 95th percentile of the slower outcome's delay, or 0 if delays do not depend on the outcome.

    They do depend on it if, for example, a positive label is known at once and a negative one only after a deadline.
    """
    asked = labelled["asked"]
    delays = labelled["known"] - labelled["asked"]
    periods = np.unique(np.quantile(asked, np.arange(1, _DELAY_PERIODS) / _DELAY_PERIODS)).searchsorted(asked)
    residual_delays = delays - (np.bincount(periods, delays) / np.bincount(periods).clip(1))[periods]
    for outcomes in outcomes_of(labelled["labels"]) if residual_delays.std() > 1e-6 * np.abs(delays).mean() else ():
        if (
            outcomes.std()
            and abs(correlation := np.corrcoef(outcomes, residual_delays)[0, 1]) * len(asked) ** 0.5 > _MIN_Z_SCORE
        ):
            slope = correlation * residual_delays.std() / outcomes.std()
            if abs(slope) > _DELAY_GAP * np.abs(delays).mean():
                is_slow = (outcomes > outcomes.mean()) == (slope > 0)
                return float(np.quantile(delays[is_slow], 0.95, method="lower"))
    return 0.0


def recent_rows(models: np.ndarray) -> np.ndarray:
    """Mark the rows of the latest periods, given each row's model number.

    Those periods best predict the next one. The first is left out if possible, since its model had few labels.
    """
    return models >= max(np.sort(models)[-_RECENT_ROWS:][0], min(models.max(), 1))
