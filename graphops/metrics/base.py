"""The base class of metrics, and the description of the scores that they produce.

A metric scores embeddings. A candidate is one way to make an embedding, and a result is a candidate at one depth. To
keep scoring cheap, a metric declares samples of nodes or pairs, and reads only the vectors of those named groups of
rows. Scoring runs in units, which are pieces of work that are safe to run twice, and a plan is a generator that yields
them.
"""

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
    """The name of one result: a candidate at one depth."""

    candidate: str
    layers: int

    def __str__(self) -> str:
        return f"{self.candidate}-{self.layers}"


Scores = dict[ResultName, dict[str, Measured]]
M = TypeVar("M", bound="Metric")


@dataclass(frozen=True)
class ScoreInfo:
    """The description of one score, which says how it is shown, ranked and monitored."""

    name: str
    title: str
    meaning: str  # an explanation for someone who has not read the papers
    ranked: bool = True  # whether results are ranked by this score
    watched: bool = True  # whether `graphops check` fails when this score gets worse from one run to the next
    decides: bool = False  # whether its winner is recommended for its metric's purpose
    higher_is_better: bool = True
    chance: float | None = None  # its value for a random embedding, where that is fixed
    control: str = "noise"  # the name of the baseline that the winner must beat, for messages
    # Where the score is shown, besides the report's main table.
    shown: tuple[Literal["terminal", "by depth", "by sparsifier"], ...] = ("terminal",)
    perfect: float | None = None  # its best possible value, near which a race stops early

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that turns this score into one for which higher is better."""
        return 1 if self.higher_is_better else -1


@dataclass(frozen=True)
class JobFacts:
    """The facts about a job that choose its default metrics. They are known before its graph is read."""

    has_edges: bool
    has_labels: bool
    has_supervised: bool = False
    purposes: tuple[str, ...] = ()  # the purposes of the metrics that the job asks for


class Sections(Protocol):
    """A job, as a source of each metric's settings."""

    def section(self, kind: type[M]) -> M:
        """Return the job's settings for a metric, whether or not the job asks for that metric."""


@dataclass(frozen=True)
class Metric(Method):
    """The base class of metrics, which score an embedding. Its fields are the job file's section of the same name.

    Examples:
        >>> class Length(Metric):
        ...     name, scores = "length", (ScoreInfo("length", "Length", "The mean length of the vectors."),)
        ...     def measure(self, result, context):
        ...         lengths = np.linalg.norm(result.rows("calibration"), axis=1)
        ...         return {"length": Measured.of(lengths.mean(), lengths)}
    """

    scores: ClassVar[tuple[ScoreInfo, ...]]
    comparable: ClassVar[tuple[str, ...]] = ()  # the settings that must be equal for two runs' scores to be comparable
    # The use of the vectors that it tests, which sets the default sweep and the recommendation.
    purpose: ClassVar[str | None] = None
    reads_all_rows: ClassVar[bool] = False  # whether it reads the group `ALL_ROWS`
    # Whether it compares vectors by inner product, so that their lengths matter.
    by_inner_product: ClassVar[bool] = False
    # A baseline candidate that is added to the job, and that the winner must beat.
    control: ClassVar[Candidate | None] = None
    is_final: ClassVar[bool] = False  # whether it runs after the other metrics, on its `finalists` only
    selectable: ClassVar[bool] = True  # whether a job can name it; if not, it runs whenever `is_default` says so

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        """Return whether the metric runs on such a job without being named."""
        return False

    @classmethod
    def serves(cls) -> str:
        """Return the metric's purpose, or its name if it states none."""
        return cls.purpose or cls.name

    @property
    def test_edges(self) -> Paths | None:
        """The user's table of test edges, if any, which is partitioned along with the graph."""
        return None

    @property
    def holds_out_edges(self) -> bool:
        """Whether it scores on edges of the graph that it hides from the candidates."""
        return False

    def companions(self) -> Sequence["Metric"]:
        """Return the other metrics that must run with this one, given its settings."""
        return []

    def samples(self, sections: Sections) -> Sequence[Sample]:
        """Return the samples that it needs. `measure` can read only the rows of their groups."""
        return [Calibration()]

    def view(self, context: Context) -> Plan[StoredGraph]:
        """Return the graph that the candidates are embedded on, such as one without the held-out edges."""
        return done(context.graph)

    def finalists(self, scores: Scores, controls: Collection[ResultName]) -> Collection[ResultName]:
        """Return the results that a final metric scores, given the scores of the other metrics."""
        return scores

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        """Score one embedding, and return a value for each name in `scores`. This runs on an actor."""
        raise NotImplementedError

    def memory(self, result: Embedded, rows: int, context: Context) -> int:
        """Estimate the peak bytes of `measure`, given the number of rows in its largest group."""
        return 4 * rows * (result.read_width + result.width)

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        """Score all results, with one unit for each distinct embedding."""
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
        """Return every score of this metric as undefined, for the given reason."""
        return {score.name: Measured.undefined(reason) for score in self.scores}

    def without_test_edges(self, context: Context) -> dict[str, Measured]:
        """Return the undefined scores of a metric that found no edge to hold out."""
        if context.whole.held_out_from is not None:
            return self.undefined("no edge is later than trained_on.edges_until")
        return self.undefined(f"no edge was held out; raise {self.name.removesuffix('_validation')}.holdout")

    def _measure(self, writer: BundleWriter, result: Embedded, context: Context) -> dict[str, MeasuredJson]:
        return {name: measured.to_json() for name, measured in self.measure(result, context).items()}
