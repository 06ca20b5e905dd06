"""From described questions to a model for each fold, and to its score."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from graphops.blocks import recent
from graphops.errors import InputError
from graphops.io.labels import Target, unlabelled_rows
from graphops.model.format_2 import scaler_arrays
from graphops.model.questions import QuestionModel, learnt_until
from graphops.predict.answerer import Answerer
from graphops.predict.assessment import Assessment, distribution, with_new_classes
from graphops.predict.baselines import guess
from graphops.predict.folds import LEAST_LABELS, NO_MODEL, Folds, folds_over_time, recent_rows
from graphops.predict.periods import QuestionAssessment, Scored, assess_periods, periods_of
from graphops.predict.reasons import importance
from graphops.predict.scaler import columns_in
from graphops.predict.stack import add_arrays
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, refs
from graphops.tables.joins import Joins, Piece
from graphops.tasks.base import ASKS_FOR_NONE, LABEL_SEASON, SEASON_FACTOR, Questions
from graphops.tasks.sample import OPEN, TO_LEARN, TO_TEST, Sample, known_of, may_be_learnt

_EXPLAINED_ROWS, _EXPLAINED_VALUES = 500, 15_000  # rows, and rows × groups, behind the overall importance
_BASELINE = "baseline/"
_USUAL_SEASON = "usual season"
_RATE_SHAPE = 3  # of the gamma distribution of an entity's rate, given its features. It is then known to about 60%.
_BASELINE_ROWS = 10_000


class _Validation(TypedDict):
    folds: dict[str, Any]
    learnt_until: float
    last_asked: float  # of the labels whose outcome could have been either


class SeasonalAnswerer(Answerer):
    """A model whose forecast is scaled by each question's season factor, if there is one.

    With only a December or two to learn from, no predictor would reach their level by itself. Amounts are divided by
    the factor before they are learnt. A yes or no cannot be, so it is scaled relative to the labels' own factor.
    """

    def __call__(self, rows: pa.Table) -> np.ndarray:
        output = super().__call__(rows)
        if SEASON_FACTOR not in rows.column_names:
            return output
        factors = rows[SEASON_FACTOR].to_numpy().astype(np.float32)
        if self.target.kind == "real":
            return output * factors[:, None]
        is_none = rows[ASKS_FOR_NONE].to_numpy()
        silent = np.where(is_none, output[:, 1], output[:, 0]).clip(1e-6)
        # This is the chance of no event under a negative binomial distribution whose mean is multiplied by the factor.
        silent = (1 + factors / self.arrays[_USUAL_SEASON] * (silent ** (-1 / _RATE_SHAPE) - 1)) ** -_RATE_SHAPE
        yes = np.where(is_none, silent, 1 - silent)
        return np.column_stack([1 - yes, yes])


@dataclass(frozen=True)
class Answerers:
    """One for each fold, and the last."""

    target: Target
    folds: Folds
    refs: tuple[BundleRef, ...]

    def __getitem__(self, model: int) -> Answerer:
        return SeasonalAnswerer(Bundle(self.refs[model]).arrays(), self.target)

    def answering(self, rows: pa.Table) -> np.ndarray:
        """Return the number of the model that answers each row."""
        known = known_of(rows)
        labels = known["labels"].copy()
        labels[~may_be_learnt(rows)] = unlabelled_rows(self.target, 1)
        return self.folds.answered_by(known | {"labels": labels})


def fit_bytes(rows: int, width: int) -> int:
    """Return the memory needed to fit a model: the columns, their scaled copies, and the ridge's float64."""
    return 44 * rows * width + 40 * min(width, rows) ** 2


def fit_answerers(
    joins: Joins, sample: Piece, questions: Questions, left_out: Sequence[str], settings: tuple[str, int], holds: int
) -> Plan[tuple[Answerers, _Validation]]:
    """`settings` are the job's `predict.model` and its seed."""
    target, (model, seed) = questions.target, settings
    assert target
    validation = yield from plan_folds(joins, sample, questions, seed)
    folds = Folds(**validation["folds"])
    fit = partial(_fit, sample=sample, validation=validation, left_out=left_out, target=target, predictor=model)
    # The last models take longest, so they start first.
    receipts = yield from joins.run(
        (partial(fit, model=i) for i in folds.models[::-1]), holds=holds, advice="lower predict.rows"
    )
    return Answerers(target, folds, refs(receipts)[::-1]), validation


def plan_folds(joins: Joins, sample: Piece, questions: Questions, seed: int) -> Plan[_Validation]:
    plan = partial(_plan_folds, sample=sample, end=questions.end, seed=seed, knows_when=questions.knows_when)
    (planned,) = yield from joins.run([partial(plan, must_vary=questions.target is not None)])
    return planned.info


def _plan_folds(
    writer: BundleWriter, sample: Piece, end: float, seed: int, knows_when: bool, must_vary: bool
) -> _Validation:
    everything = Sample.load(sample)
    known, others = everything.having(TO_LEARN).known, everything.having(TO_TEST, OPEN).known["asked"]
    labels = known["labels"]
    if len(labels) < LEAST_LABELS:
        raise InputError(
            f"predict needs at least {LEAST_LABELS} answered questions to learn from, and has {len(labels)}"
        )
    if must_vary and (labels == labels[0]).all():
        raise InputError(f"the target never varies: all {len(labels):,} past questions have the same answer")
    folds, is_mature = folds_over_time(known, others, end, seed, knows_when=knows_when)
    return _Validation(
        folds=asdict(folds),
        learnt_until=learnt_until(folds, known["known"]),
        last_asked=float(known["asked"][is_mature].max()),
    )


def _to_learn(sample: Sample, last_asked: float) -> Sample:
    labelled = sample.having(TO_LEARN)
    return labelled.take(labelled.known["asked"] <= last_asked)


def _fit(
    writer: BundleWriter,
    *,
    sample: Piece,
    validation: _Validation,
    left_out: Sequence[str],
    target: Target,
    predictor: str,
    model: int,
) -> None:
    labelled = _to_learn(Sample.load(sample), validation["last_asked"])
    add_arrays(writer, _fitted(labelled, Folds(**validation["folds"]), model, left_out, target, predictor).arrays)


def _fitted(
    labelled: Sample, folds: Folds, model: int, left_out: Collection[str], target: Target, predictor: str
) -> Answerer:
    """Fit the model of one fold. Its arrays also hold what its baselines need."""
    own = labelled.take(folds.known_to(labelled.known, model))
    if len(own) < 3:
        raise InputError("predict needs answers about more entities, so that some can be held back")
    names = _in_neutral_order(own, [name for name in own.features if name not in left_out])
    amounts = [name for name in names if own.features[name].is_target and target.kind == "real"]
    known = own.known
    seasonal = {}
    if SEASON_FACTOR in own.rows.column_names:
        factors = own.rows[LABEL_SEASON].to_numpy().astype(np.float32)
        if target.kind == "real":
            seasonal["shares"] = known["labels"].mean(axis=0, dtype=np.float64)  # The constant baseline has no seasons.
            known = known | {"labels": known["labels"] / factors[:, None]}
        else:  # The latest quarter of the labels sets a model's level.
            is_latest = known["asked"] >= np.quantile(known["asked"], 0.75, method="lower")
            seasonal[_USUAL_SEASON] = np.exp(np.log(factors[is_latest]).mean(keepdims=True))
    arrays = {**Answerer.fit(own.rows, known, (names, amounts), target, folds, predictor).arrays, **seasonal}
    for name, baseline in recent.baselines(own.features, is_a_number=False).items():
        pairs = np.column_stack([own.rows[baseline.column].to_numpy(), own.known["labels"]])
        arrays[_BASELINE + name] = pairs[:_BASELINE_ROWS].astype(np.float32)
    return SeasonalAnswerer(arrays, target)


def _in_neutral_order(sample: Sample, names: Sequence[str]) -> list[str]:
    """Order the columns by their meaning and their values.

    Trees draw columns by position. In this order, neither the names of a user's columns nor their places in the file
    can change a prediction.
    """
    weights = np.linspace(1, 2, len(sample))

    def place(name: str) -> tuple[str, str, float]:
        feature = sample.features[name]
        if pa.types.is_nested(sample.rows[name].type):
            return feature.statistic, feature.window, np.inf
        values = np.nan_to_num(sample.rows[name].to_numpy(), nan=-1, posinf=-1, neginf=-1)
        return feature.statistic, feature.window, float(values @ weights)

    return sorted(names, key=place)


def restore_answerers(joins: Joins, sample: Piece, model: QuestionModel, kept: FittedModel) -> Plan[Answerers]:
    assert model.target
    receipts = yield from joins.run(
        partial(_restore, sample=sample, kept=kept, model=i, last=model.folds.count) for i in model.folds.models
    )
    return Answerers(model.target, model.folds, refs(receipts))


def _restore(writer: BundleWriter, sample: Piece, kept: FittedModel, model: int, last: int) -> None:
    arrays = kept.arrays(f"predictor/{model}/")
    if "format 2" in kept.description:
        rows = Sample.load(sample)
        shared = {name: kept.arrays(f"predictor/{last}/")[name] for name in ("typical", "shares")}
        arrays |= shared | scaler_arrays(kept, columns_in(rows.rows, list(rows.features)))
    add_arrays(writer, arrays)


def assess_answerers(
    writer: BundleWriter, sample: Piece, answerers: Answerers, last_asked: float, open_rows: int
) -> QuestionAssessment:
    """Score the models on the test labels if there are any, and otherwise each on its own fold."""
    everything = Sample.load(sample)
    assessment = QuestionAssessment(**_assessed(everything, answerers, answerers.__getitem__, last_asked, open_rows))
    last, open_ones = answerers[answerers.folds.count], everything.having(OPEN)
    shown = open_ones if len(open_ones) else everything.having(TO_LEARN, TO_TEST)
    assessment["model"] = "+".join(last.stack.used)
    if answerers.target.kind == "classes" and answerers.target.columns == 2:
        assessment["threshold"] = _threshold(last)
    if len(shown):
        names = list(last.scaler.groups)
        explained = shown.rows.slice(0, int(np.clip(_EXPLAINED_VALUES // max(len(names), 1), 50, _EXPLAINED_ROWS)))
        assessment["importance"] = importance(last.effects(explained, names), names)
        assessment["distribution"] = distribution(last(shown.rows.slice(0, 8 * _EXPLAINED_ROWS)))
    return assessment


def _threshold(answerer: Answerer) -> float:
    """Return the probability of the second class from which `prediction` names it. It is lower for a rare class."""
    for_first, for_second = answerer.stack.arrays.get("thresholds", (np.inf, np.inf))
    return float(min(for_second, max(1 - for_first, 0.5)))


def score_with_every_column(
    writer: BundleWriter, sample: Piece, answerers: Answerers, last_asked: float, predictor: str
) -> float | None:
    """Return the headline that the run would state if no column was left out. Only its own models are fitted."""
    everything = Sample.load(sample)
    labelled = _to_learn(everything, last_asked)

    def fitted(model: int) -> Answerer:
        return _fitted(labelled, answerers.folds, model, (), answerers.target, predictor)

    return headline_of(_assessed(everything, answerers, fitted, last_asked, 0, only_headline=True))


def headline_of(assessment: Assessment) -> float | None:
    return assessment["scores"][assessment["headline"]]["value"] if assessment["scores"] else None


def _assessed(
    everything: Sample,
    answerers: Answerers,
    model_of: Callable[[int], Answerer],
    last_asked: float,
    open_rows: int,
    *,
    only_headline: bool = False,
) -> Assessment:
    tested = everything.having(TO_TEST)
    labelled = tested if len(tested) else _to_learn(everything, last_asked)
    labelled = labelled.take(answerers.answering(labelled.rows) != NO_MODEL)
    if len(labelled) < 2:
        return Assessment(scores={})
    models = answerers.answering(labelled.rows)
    is_forward = bool(answerers.folds.starts)
    is_recent = recent_rows(models) if is_forward and not len(tested) else np.ones(len(labelled), bool)
    periods = np.zeros(len(labelled), int)
    if is_forward and not (len(tested) and len(everything.having(TO_LEARN))):  # A test split is scored whole.
        periods = periods_of(models, labelled.known["asked"])
    rows = is_recent if only_headline else np.ones(len(labelled), bool)
    scored = _scored(labelled.take(rows), answerers.target, models[rows], model_of)._replace(periods=periods[rows])
    return assess_periods(answerers.target.kind, scored, is_recent[rows], 0 if len(tested) else open_rows)


def _scored(labelled: Sample, target: Target, models: np.ndarray, model_of: Callable[[int], Answerer]) -> Scored:
    known = labelled.known
    baselines = recent.baselines(labelled.features, is_a_number=target.kind == "real")
    outputs = {name: np.empty((len(labelled), target.columns)) for name in ("", "shares", *baselines)}
    for model in np.unique(models).tolist():
        answerer, rows = model_of(model), labelled.rows.filter(models == model)
        outputs[""][models == model], outputs["shares"][models == model] = answerer(rows), answerer.arrays["shares"]
        for name, baseline in baselines.items():
            past = answerer.arrays[_BASELINE + name]
            outputs[name][models == model] = guess(
                baseline, target.kind, (past[:, 0], past[:, 1]), rows[baseline.column].to_numpy()
            )
    outputs = {name: with_new_classes(each, known["labels"]) for name, each in outputs.items()}
    one_period = np.zeros(len(labelled), int)
    return Scored(known["labels"], outputs.pop(""), outputs, known["keys"], known["asked"], one_period)
