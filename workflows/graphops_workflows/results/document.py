"""The content of metrics.json, format 1. docs/outputs.md explains each key."""

from typing import Any, NotRequired, TypedDict, cast

from graphops.io.inputs import Fingerprint
from graphops.metrics.base import ResultName
from graphops.outputs.summary import Picture, Sketch
from graphops.partition.plan import Coverage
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
    candidate: str
    layers: int


class Result(Named):
    width: int
    settings: str
    metrics: dict[str, EstimateJson]
    theorem_3: NotRequired[str]  # only of an embedding
    batches: NotRequired[int]
    sparsify: NotRequired[Sparsified]
    coverage: NotRequired[Coverage]
    training_loss: NotRequired[list[float]]


class Dropped(Named):
    reason: str


class Place(Named):
    behind: EstimateJson
    tied: bool


class Ranking(TypedDict):
    statement: str
    beats_noise: bool | None
    order: list[Place]


class Recommended(Named):
    by: str
    statement: str
    expected: NotRequired[EstimateJson]  # its score, allowing for its being the best of many
    beats_noise: NotRequired[bool | None]  # if false, it is only what was saved, and no advice
    is_fallback: NotRequired[bool]  # another result scored higher, but by too little for so few labels
    is_of_predictor: NotRequired[bool]  # `expected` is the score of the saved predictor, and not the score `by`
    controls: list[str]  # a sentence for each
    by_degree: list[DegreeScore]
    picture: NotRequired[Picture]


class OutputSummary(Named, Assessment):
    statement: str


class Sampling(TypedDict):
    sampler: int
    batch_size: int


class QuestionCounts(TypedDict):
    """The section `graph` of a job of timed questions, which has no edges to profile."""

    nodes: int  # the questions that got a prediction
    labelled: int
    warnings: list[str]


class AboutQuestions(TypedDict):
    sentence: str
    of: str
    until: float  # the last moment that any question saw, on the tables' clock
    is_dated: bool
    left_out: dict[str, str]  # the columns that were dropped to prevent leakage, each with the evidence
    blocks: dict[str, bool]  # whether each was worth building


class WatchedVectors(TypedDict):
    name: str
    settings: str
    is_outside: bool
    is_fitted_afresh: bool  # Its space is not expected to hold from night to night.


class Monitoring(TypedDict):
    """What the run recorded about single nodes, for `check`."""

    vectors: list[WatchedVectors]
    measure: str | None  # What the scores of single predictions average to, if there are predictions.


class Findings(TypedDict):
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
    new_nodes: NotRequired[Closeness | None]  # how close `apply` comes
    layout: NotRequired[str]  # how the layers ran, and why
    best: dict[str, Named]
    ranking: dict[str, Ranking]
    sampling: Sampling


class Run(TypedDict):
    key: str
    finished: str
    job: NotRequired[str]  # a digest of the job that it came from, by which `update --job` notices an edit


class StageTime(TypedDict):
    seconds: float
    units: int
    reused: int


class Timings(TypedDict):
    total: float
    work: NotRequired[float]  # the sum of all units' seconds
    critical_path: NotRequired[float]
    waited_for: NotRequired[list[Wait]]  # the longest parts of the critical path
    stages: dict[str, StageTime]


class Document(Findings):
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
