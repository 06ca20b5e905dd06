"""The base class of a job's outputs other than the vectors, such as predictions and neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from graphops.embedding.embedded import Embedded
from graphops.io.location import Location
from graphops.outputs.listable import Listable
from graphops.outputs.monitoring import NodeScores
from graphops.predict.assessment import Assessment
from graphops.predict.node_predictor import Models
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan
from graphops.sampling.base import Sample
from graphops.sampling.plan import Context
from graphops.settings import Settings


class Written(NamedTuple):
    """What an output produced: its staged files, its scores, a summary for the user, and what a recipe needs of it."""

    parts: list[Location]
    assessment: Assessment
    statement: str
    models: Models | None = None
    listable: Listable | None = None
    node_scores: NodeScores | None = None


@dataclass(frozen=True)
class Output(Settings):
    """An output's settings. It is made from the result that is recommended for its `purpose`, or else for the job."""

    folder: ClassVar[str]
    purpose: ClassVar[str]

    def samples(self, kept: FittedModel | None) -> Sequence[Sample]:
        """Return the samples that it needs, given the job's recipe if there is one."""
        return []

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        """Write the output's parts to `staging`. `result` has all rows, and is meant to be compared by `similarity`."""
        raise NotImplementedError
