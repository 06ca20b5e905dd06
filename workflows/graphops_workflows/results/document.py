"""The types of the content of `metrics.json`, in format 1. docs/outputs.md explains each key."""

from typing import Any, NotRequired, TypedDict, cast

from graphops.io.inputs import Fingerprint
from graphops.metrics.base import ResultName
from graphops.outputs.summary import Picture, Sketch
from graphops.partition.plan import VectorCoverage
from graphops.partition.profile import Profile
from graphops.partition.views import Sparsified
from graphops.predict.assessment import Assessment
from graphops.predict.shortcut import Closeness
from graphops.scoring.estimate import DegreeScore, EstimateJson
from graphops.tables.survey import TableProfile
from graphops_workflows.job.tables import TableSchema
from graphops_workflows.results.critical_path import Wait
from graphops_workflows.results.update import UpdateSummary

FORMAT = 1


class Named(TypedDict):
    """The name of a result: a candidate embedding at one depth."""

    candidate: str
    layers: int


class Result(Named):
    """One embedding with its scores, or for timed questions the features from one table."""

    width: int
    settings: str
    metrics: dict[str, EstimateJson]
    theorem_3: NotRequired[str]  # for an embedding, whether Theorem 3 applies to it; see docs/method.md
    batches: NotRequired[int]
    sparsify: NotRequired[Sparsified]
    coverage: NotRequired[VectorCoverage]
    training_loss: NotRequired[list[float]]


class Dropped(Named):
    """An embedding that the race never computed, and the reason."""

    reason: str


class Place(Named):
    """A result's place in a ranking: its paired distance `behind` the winner, and whether that is within chance."""

    behind: EstimateJson
    tied: bool


class Ranking(TypedDict):
    """The results in order of one score, and whether the winner beats noise."""

    statement: str
    beats_noise: bool | None
    order: list[Place]


class Recommended(Named):
    """The result to use, and the score `by` which it was chosen."""

    by: str
    statement: str
    expected: NotRequired[EstimateJson]  # its score, less the selection bias of being the best of many
    beats_noise: NotRequired[bool | None]  # If it is false, the result was saved but is not advised.
    is_fallback: NotRequired[bool]  # whether another result scored higher, but by too little for so few labels
    is_of_predictor: NotRequired[bool]  # whether `expected` is the saved predictor's score, and not the score `by`
    controls: list[str]  # a sentence on the score of each control
    by_degree: list[DegreeScore]
    picture: NotRequired[Picture]


class OutputSummary(Named, Assessment):
    """The section on one output: the result that it was made from, its scores, and a `statement` of them."""

    statement: str


class Sampling(TypedDict):
    """How the scores were sampled. Only runs with the same `sampler` version can be compared."""

    sampler: int
    batch_size: int


class QuestionCounts(TypedDict):
    """The section `graph` of a job of timed questions, which has no edges to profile."""

    nodes: int  # the questions that got a prediction
    labelled: int
    warnings: list[str]


class AboutQuestions(TypedDict):
    """What a job of timed questions asked, about the rows of the table `of`."""

    sentence: str
    of: str
    until: float  # the last moment that any question saw, in the unit of the tables' time columns
    is_dated: bool
    left_out: dict[str, str]  # the columns that were dropped to prevent leakage, each with the evidence
    blocks: dict[str, bool]  # whether each block of features was worth building


class WatchedVectors(TypedDict):
    """An embedding that `check` follows node by node."""

    name: str
    settings: str
    is_outside: bool
    is_fitted_afresh: bool  # whether it is refitted on each run, so that its space is expected to change


class Monitoring(TypedDict):
    """What the run recorded about single nodes, for `check`."""

    vectors: list[WatchedVectors]
    measure: str | None  # the name of the mean of the nodes' own scores, if there are predictions


class Findings(TypedDict):
    """The sections that a pipeline fills in. The rest of a `Document` is the same for every kind of job."""

    update: NotRequired[UpdateSummary]
    monitoring: NotRequired[Monitoring | None]
    question: NotRequired[AboutQuestions]
    schema: NotRequired[dict[str, TableSchema]]
    tables: NotRequired[dict[str, TableProfile]]
    graph: Profile | QuestionCounts
    results: list[Result]
    dropped: NotRequired[list[Dropped]]  # results of the default sweep that were never computed
    recommended: NotRequired[Recommended | None]
    outputs: NotRequired[dict[str, OutputSummary]]
    sketches: NotRequired[dict[str, Sketch]]
    recipe: NotRequired[str]  # the command that makes the recommended result again
    new_nodes: NotRequired[Closeness | None]  # how close the vectors of `apply` come to those of a whole run
    layout: NotRequired[str]  # how the layers ran, and why
    best: dict[str, Named]
    ranking: dict[str, Ranking]
    sampling: Sampling


class Run(TypedDict):
    """When the run finished, and a `key` that identifies its job and its inputs."""

    key: str
    finished: str
    job: NotRequired[str]  # a digest of the job that it came from, by which `update --job` notices an edit


class StageTime(TypedDict):
    """A stage's time, its number of units, and how many of those an earlier attempt had finished."""

    seconds: float
    units: int
    reused: int


class Timings(TypedDict):
    """Where the time went, in seconds."""

    total: float
    work: NotRequired[float]  # the sum of all units' seconds
    critical_path: NotRequired[float]
    waited_for: NotRequired[list[Wait]]  # the longest parts of the critical path
    stages: dict[str, StageTime]


class Document(Findings):
    """The whole of `metrics.json`."""

    format: int
    run: Run
    job: dict[str, Any]  # the job's own keys, as `Job` checks them
    versions: dict[str, str]
    inputs: dict[str, list[Fingerprint]]
    notes: list[str]
    timings: Timings
    files: dict[str, int]
    recipe_files: NotRequired[dict[str, int]]


def graph_profile(findings: Findings) -> Profile | None:
    """Return the profile of a run's graph, or None if the run answered timed questions."""
    return None if "question" in findings else cast(Profile, findings["graph"])


def name_of(named: Named) -> ResultName:
    return ResultName(named["candidate"], named["layers"])


def named(name: ResultName) -> Named:
    candidate, layers = name
    return Named(candidate=candidate, layers=layers)
