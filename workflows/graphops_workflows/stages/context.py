"""What every stage after the partition needs to know."""

from dataclasses import dataclass

from graphops.io.location import Location
from graphops_workflows.config import Job, MetricName


@dataclass(frozen=True)
class Context:
    job: Job
    metrics: tuple[MetricName, ...]
    scratch: Location
    actors: int
