"""The prediction pipeline, which every kind of task goes through.

    task ─▶ leakage checks ─▶ features and folds ─▶ a model for each fold ─▶ scores and outputs

A `PredictionTask` knows its examples, and a `FeatureTable` knows where their features are stored. The order of the
steps, and the choice between fitting and loading a saved model, are decided here alone.

Each step is a plan: a generator that yields units, which are pieces of work that workers run and that are safe to run
twice. A unit stores its arrays in a file called a bundle. A recipe is the saved model of an earlier run.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from graphops.io.location import Location
from graphops.predict.assessment import Assessment
from graphops.predict.folds import Folds
from graphops.predict.predictors import Arrays
from graphops.predict.stack import add_arrays, prefixed
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Receipt, Unit, done, refs, run_unit, run_units, side_by_side

Table = TypeVar("Table", bound="FeatureTable")
Outputs = TypeVar("Outputs")


@dataclass(frozen=True)
class FoldModels:
    """Handles to the model of each fold, followed by the final model, which has learnt from every label."""

    folds: Folds
    refs: tuple[BundleRef, ...]

    def arrays(self, model: int) -> Arrays:
        """Load the arrays of one model."""
        return Bundle(self.refs[model]).arrays()

    def to_save(self) -> dict[str, Any]:
        """Return the arrays of all the models, under the names by which a recipe stores them."""
        saved = (prefixed(saved_prefix(model), self.arrays(model)) for model in self.folds.models)
        return {name: values for arrays in saved for name, values in arrays.items()}


def saved_prefix(model: int) -> str:
    """Return the prefix of one model's arrays in a recipe."""
    return f"predictor/{model}/"


@dataclass(frozen=True)
class FeatureTable:
    """The features of a task's examples, with their folds. It holds only handles, so it can be sent to workers.

    Attributes:
        folds: Which labels each model may learn from.
        folder: The scratch folder of the units that fit the models.
    """

    folds: Folds
    folder: Location

    # Whether the final model takes its tuning from the folds' models, instead of holding out rows of its own.
    reuses_tuning: ClassVar[bool] = False

    @property
    def resources(self) -> Mapping[str, Any]:
        """The fields of a `Unit` that fits one model, such as the memory that it `holds`."""
        raise NotImplementedError

    def fit(self, model: int, tuned: Sequence[BundleRef] = ()) -> Arrays:
        """Fit one model on the labels that it may know. With `reuses_tuning`, the final one gets `tuned` folds."""
        raise NotImplementedError

    def restore(self, model: int, saved: FittedModel) -> Arrays:
        """Return the arrays of one model of a recipe."""
        return saved.arrays(saved_prefix(model))

    def score(self, models: FoldModels) -> Plan[Receipt[Assessment]]:
        """Score the models and the baselines, each on labels that it did not learn from."""
        return run_unit(Unit(self.folder / "scores.json", _assess, (self, models), **self.resources))

    def assess(self, models: FoldModels, *, only_headline: bool = False) -> Assessment:
        """Do the work of `score` on a worker. With `only_headline`, use only the models behind the main score."""
        raise NotImplementedError


class PredictionTask(Generic[Table]):
    """The examples of one job: nodes with labels, timed questions, or the candidates of lists."""

    def find_leaks(self) -> Plan[dict[str, str]]:
        """Return the user's columns that must not be used, each with the evidence that it leaks the label."""
        return done({})

    def features(self, left_out: Collection[str]) -> Plan[Table]:
        """Build the features without the user's columns `left_out`, and choose the folds."""
        raise NotImplementedError


class SavedModels(NamedTuple):
    """A recipe's predictor, which answers in place of one that is fitted now."""

    model: FittedModel
    left_out: Mapping[str, str]  # the leaks that were found when it was fitted


@dataclass(frozen=True)
class Trained(Generic[Table]):
    """A task's models, and how they came about.

    Attributes:
        table: The features and folds.
        models: The fitted or loaded models.
        left_out: Why each of the user's columns was not used.
        score_with_left_out: The main score that the run would have stated with those columns, if it was measured.
    """

    table: Table
    models: FoldModels
    left_out: Mapping[str, str]
    score_with_left_out: float | None = None


def train(task: PredictionTask[Table], saved: SavedModels | None) -> Plan[Trained[Table]]:
    """Check for leakage, build the features, and fit a model for each fold. With `saved` models, load those instead."""
    if saved:
        table = yield from task.features(saved.left_out)
        return Trained(table, (yield from _restore_models(table, saved.model)), saved.left_out)
    left_out = yield from task.find_leaks()
    table = yield from task.features(left_out)
    if not left_out:
        return Trained(table, (yield from _fit_models(table)), left_out)
    plans: list[Plan[Any]] = [_fit_models(table), _score_with_every_column(task)]
    models, score_with_left_out = yield from side_by_side(plans)
    return Trained(table, models, left_out, score_with_left_out)


def score_and_write(trained: Trained[Any], writing: Plan[Outputs]) -> Plan[tuple[Receipt[Assessment], Outputs]]:
    """Score the models while the plan `writing` writes their predictions, and return the results of both."""
    plans: list[Plan[Any]] = [trained.table.score(trained.models), writing]
    scores, outputs = yield from side_by_side(plans)
    return scores, outputs


def _fit_models(table: FeatureTable) -> Plan[FoldModels]:
    """Fit each model in a unit of its own."""

    def fit(models: Sequence[int], tuned: Sequence[BundleRef]) -> Plan[tuple[BundleRef, ...]]:
        units = [
            Unit(table.folder / f"model-{model}.json", _fit, (table, model, tuned), **table.resources)
            for model in reversed(models)  # Later models have more labels and take longer, so they start first.
        ]
        return refs((yield from run_units(units)))[::-1]

    # A final model that reuses the tuning waits for all folds but one, and is fitted beside that one. With an odd
    # number of folds, this keeps two cores busy.
    models = table.folds.models
    first = table.folds.count - 1 if table.reuses_tuning else 0
    tuned = (yield from fit(models[:first], ())) if first else ()
    return FoldModels(table.folds, tuned + (yield from fit(models[first:], tuned)))


def _restore_models(table: FeatureTable, saved: FittedModel) -> Plan[FoldModels]:
    """Copy each model of a recipe to a bundle, from which later units read it like one that was just fitted."""
    units = (
        Unit(table.folder / f"model-{model}.json", _restore, (table, model, saved)) for model in table.folds.models
    )
    return FoldModels(table.folds, refs((yield from run_units(units))))


def _score_with_every_column(task: PredictionTask[Any]) -> Plan[float | None]:
    """Return the main score with the suspected leaks kept, so that the user sees what leaving them out costs."""
    table = yield from task.features(())
    return (yield from run_unit(Unit(table.folder / "headline.json", _headline, (table,), **table.resources))).info


@dataclass(frozen=True)
class _FittedOnDemand(FoldModels):
    """Models that are fitted when they are first read, so that those which no score needs cost nothing."""

    fit: Callable[[int], Arrays] = field(kw_only=True)

    def arrays(self, model: int) -> Arrays:
        return self.fit(model)


def _fit(writer: BundleWriter, table: FeatureTable, model: int, tuned: Sequence[BundleRef]) -> None:
    add_arrays(writer, table.fit(model, tuned))


def _restore(writer: BundleWriter, table: FeatureTable, model: int, saved: FittedModel) -> None:
    add_arrays(writer, table.restore(model, saved))


def _assess(writer: BundleWriter, table: FeatureTable, models: FoldModels) -> Assessment:
    return table.assess(models)


def _headline(writer: BundleWriter, table: FeatureTable) -> float | None:
    assessment = table.assess(_FittedOnDemand(table.folds, (), fit=cache(table.fit)), only_headline=True)
    return assessment["scores"][assessment["headline"]]["value"] if assessment["scores"] else None
