"""The schema of a job: its keys, their defaults and their validation."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ByteSize, ConfigDict, Field, create_model, model_validator

from graphops.embedding.candidate import Candidate
from graphops.errors import InputError, did_you_mean, redact
from graphops.io.settings import GraphSource, Paths
from graphops.metrics import METRICS, Metric
from graphops.outputs.base import Output
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops.partition.plan import MAX_SHARDS
from graphops.predict.reasons import QUESTION_REASONS
from graphops.propagate.layout import MAX_RANGES
from graphops.settings import require_name
from graphops.tasks.question import Question
from graphops_workflows.job.sweep import Situation, catalogue

MAX_RESULTS = 2000  # the most results, as candidates × depths, in one job; a judgement

M = TypeVar("M", bound=Metric)
if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Literal[tuple(metric.name for metric in METRICS if metric.selectable)]
Count = Annotated[int, Field(ge=1, le=100_000)]


def _redacted(value: Any) -> Any:
    """Return a copy of JSON-like settings with the secrets in their strings hidden."""
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Resources(_Section):
    """Where the job runs, and with how much parallelism and memory. None of this changes the result."""

    executor: Literal["ray", "inline"] = "ray"
    address: str | None = None
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None
    actors: Count | None = None
    threads: Count = 1
    memory: ByteSize = ByteSize(4 << 30)
    device: Literal["cpu", "cuda"] = "cpu"
    slab_width: Count | None = None
    ranges: Annotated[int, Field(ge=1, le=MAX_RANGES)] | None = None
    cache: ByteSize = ByteSize(8 << 30)
    retries: Annotated[int, Field(ge=0, le=100)] = 4
    deadline: Annotated[float, Field(gt=0)] = 1800


class _Keys(_Section):
    """The keys of every job. `Job` adds a section for each installed metric."""

    name: str = "job"
    date: str | None = None
    graph: GraphSource = GraphSource()
    question: Question | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    candidates: Annotated[tuple[Candidate | str, ...], Field(min_length=1)] | None = None
    metrics: Annotated[tuple[MetricName, ...], Field(min_length=1)] | None = None
    predict: bool | Predictions = False
    neighbours: bool | Neighbours | None = None
    pairs: Paths | None = None  # a table of the pairs of nodes to score
    segments: tuple[str, ...] = ()  # columns of the node table, by which `check` groups the nodes
    recipe: str | None = None  # the folder of an earlier run's saved model
    save: Literal["best", "all", "none"] = "best"
    out: str = "out"
    scratch: str | None = None
    keep: Literal["none", "partitions", "all"] = "none"
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _give_questions_reasons(cls, given: Any) -> Any:
        """Fill in the default of `predict.reasons` for timed questions, which differs from that for nodes."""
        if not (isinstance(given, dict) and isinstance(predict := given.get("predict"), dict)):
            return given
        labels = graph.get("labels") if isinstance(graph := given.get("graph"), dict) else None
        is_timed = given.get("question") or (isinstance(labels, dict) and labels.get("time"))
        return given | {"predict": {"reasons": QUESTION_REASONS} | predict} if is_timed else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_name("the job name", self.name)
        known = catalogue(Situation())
        for name in (each for each in self.candidates or () if isinstance(each, str) and each not in known):
            raise InputError(f"the default sweep has no candidate {name!r}. {did_you_mean(name, known)}")
        candidates = [known[each] if isinstance(each, str) else each for each in self.candidates or ()]
        names = [candidate.name.casefold() for candidate in candidates]  # some file systems ignore case
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"two candidates are called {name!r}; give each its own name")
        if (results := sum(len(candidate.depths) for candidate in candidates)) > MAX_RESULTS:
            raise InputError(f"the candidates give {results:,} results; the limit is {MAX_RESULTS:,}")
        if self.recipe and results != 1 and not self.graph.is_relational:
            raise InputError("a job with `recipe` makes one candidate at one depth")
        return self

    @property
    def outputs(self) -> list[Output]:
        """The settings of the outputs that the job asks for, with `true` replaced by the defaults."""
        predictions = Predictions() if self.predict is True else self.predict
        neighbours = Neighbours(k=10) if self.neighbours is True else self.neighbours
        return [output for output in (predictions, neighbours) if output]

    def section(self, kind: type[M]) -> M:
        return getattr(self, kind.name) if kind.selectable else kind()

    def to_json(self, **options: Any) -> dict[str, Any]:
        """Return the job as JSON values, with secrets hidden. `options` are passed to pydantic's `model_dump`."""
        return _redacted(self.model_dump(mode="json", by_alias=True, **options))

    def what_to_compute(self) -> dict[str, Any]:
        """Return the job as JSON values, without its folders and resources, for a hash that identifies the results."""
        return self.to_json(exclude={"recipe", "out", "scratch", "keep", "resources"})


if TYPE_CHECKING:
    Job = _Keys
else:
    _SECTIONS = {metric.name: (metric, metric()) for metric in METRICS if metric.selectable}
    Job = create_model("Job", __base__=_Keys, __doc__="The keys above, and a section for each metric.", **_SECTIONS)
