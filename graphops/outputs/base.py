"""What an output besides the vectors says of itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from graphops.embedding.embedded import Embedded
from graphops.io.location import Location
from graphops.outputs.listable import Listable
from graphops.outputs.monitoring import NodeScores
from graphops.predict.assessment import Assessment
from graphops.predict.training import Models
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan
from graphops.sampling.base import Sample
from graphops.sampling.plan import Context
from graphops.settings import Settings


class Written(NamedTuple):
    parts: list[Location]
    assessment: Assessment
    statement: str
    models: Models | None = None
    listable: Listable | None = None
    node_scores: NodeScores | None = None


@dataclass(frozen=True)
class Output(Settings):
    """It is made from the result that is recommended for its `purpose`, or else from the job's recommendation."""

    folder: ClassVar[str]
    purpose: ClassVar[str]

    def samples(self, kept: FittedModel | None) -> Sequence[Sample]:
        return []

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        """`result` has all rows. Its vectors are meant for `similarity`."""
        raise NotImplementedError
