"""What a metric says of itself and of its scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Protocol, TypeVar

from graphops.embedding.candidate import Candidate
from graphops.embedding.embedded import Embedded
from graphops.io.settings import Paths
from graphops.partition.stored import StoredGraph
from graphops.registry import Method
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, done, run_units
from graphops.sampling.base import Calibration, Sample
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Measured, MeasuredJson


class ResultName(NamedTuple):
    candidate: str
    layers: int

    def __str__(self) -> str:
        return f"{self.candidate}-{self.layers}"


Scores = dict[ResultName, dict[str, Measured]]
M = TypeVar("M", bound="Metric")


@dataclass(frozen=True)
class ScoreInfo:
    """One score of a metric: what it is called, and how runs are ranked and watched by it."""

    name: str
    title: str
    meaning: str  # for someone who has not read the papers
    ranked: bool = True  # it has a winner
    watched: bool = True  # `check` fails when it gets worse
    decides: bool = False  # its winner is the one to use for its metric's purpose
    higher_is_better: bool = True
    chance: float | None = None  # its value for an embedding that knows nothing, where that is fixed
    control: str = "noise"  # what it takes to beat, in a statement
    shown: tuple[Literal["terminal", "by depth", "by sparsifier"], ...] = ("terminal",)
    perfect: float | None = None  # its greatest value, near which a race stops

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


@dataclass(frozen=True)
class Task:
    """What is known of a job before its graph is read."""

    has_edges: bool
    has_labels: bool
    has_supervised: bool = False
    purposes: tuple[str, ...] = ()  # of the metrics that are asked for


class Sections(Protocol):
    def section(self, kind: type[M]) -> M:
        """The job's settings for a metric, whether or not it is asked for."""


@dataclass(frozen=True)
class Metric(Method):
    """Scores of an embedding. Its fields are the section of the job file that bears its name.

    Examples:
        >>> class Length(Metric):
        ...     name, scores = "length", (ScoreInfo("length", "Length", "The mean length of the vectors."),)
        ...     def measure(self, result, context):
        ...         lengths = np.linalg.norm(result.rows("calibration"), axis=1)
        ...         return {"length": Measured.of(lengths.mean(), lengths)}
    """

    scores: ClassVar[tuple[ScoreInfo, ...]]
    comparable: ClassVar[tuple[str, ...]] = ()  # the settings under which other values give incomparable scores
    purpose: ClassVar[str | None] = None  # what the vectors are for; the default sweep and the recommendation follow it
    reads_all_rows: ClassVar[bool] = False  # as the group ALL_ROWS
    by_inner_product: ClassVar[bool] = False  # the lengths of the vectors count, so they are not to be used by cosine
    control: ClassVar[Candidate | None] = None  # joins the job, and must be beaten like noise
    is_final: ClassVar[bool] = False  # it runs after the others, on its `finalists`
    selectable: ClassVar[bool] = True  # otherwise it runs whenever `is_default` says so

    @classmethod
    def is_default(cls, task: Task) -> bool:
        return False

    @classmethod
    def serves(cls) -> str:
        return cls.purpose or cls.name

    @property
    def test_edges(self) -> Paths | None:
        """A table to partition beside the graph."""
        return None

    @property
    def holds_out_edges(self) -> bool:
        """Whether it scores on edges of the graph that it hides from the candidates."""
        return False

    def companions(self) -> Sequence["Metric"]:
        """Other metrics that its settings call for."""
        return []

    def samples(self, sections: Sections) -> Sequence[Sample]:
        """Only their groups can be read from a result."""
        return [Calibration()]

    def view(self, context: Context) -> Plan[StoredGraph]:
        """The graph that the candidates are embedded on."""
        return done(context.graph)

    def finalists(self, scores: Scores, controls: Collection[ResultName]) -> Collection[ResultName]:
        return scores

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        """Runs on an actor. The keys are the names of `scores`."""
        raise NotImplementedError

    def memory(self, result: Embedded, rows: int, context: Context) -> int:
        """What `measure` holds, given the rows of its largest group."""
        return 4 * rows * (result.read_width + result.width)

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        """One unit for each different result."""
        rows = max(map(context.samples.size, groups), default=0)
        units = {
            repr(result): Unit(
                context.workspace.folder("score", result, context.samples, self) / "scores.json",
                partial(self._measure, result=result, context=context),
                on_actor=True,
                holds=self.memory(result, rows, context),
                advice="lower `dim`" + f", or the sample of {self.name}" * self.selectable,
            )
            for result in results.values()
        }
        receipts = dict(zip(units, (yield from run_units(units.values())), strict=True))
        return {
            name: {score: Measured.from_json(stored) for score, stored in receipts[repr(result)].info.items()}
            for name, result in results.items()
        }

    def undefined(self, reason: str) -> dict[str, Measured]:
        return {score.name: Measured.undefined(reason) for score in self.scores}

    def without_test_edges(self, context: Context) -> dict[str, Measured]:
        """Return the undefined scores of a metric that found no edge to hold out."""
        if context.whole.held_out_from is not None:
            return self.undefined("no edge is later than trained_on.edges_until")
        return self.undefined(f"no edge was held out; raise {self.name.removesuffix('_validation')}.holdout")

    def _measure(self, writer: BundleWriter, result: Embedded, context: Context) -> dict[str, MeasuredJson]:
        return {name: measured.to_json() for name, measured in self.measure(result, context).items()}
