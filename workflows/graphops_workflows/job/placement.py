"""Whether a run has a cluster to attach to. Deciding must not import Ray, which reads its switches on import."""

import os
import sys

from graphops.io.inputs import GraphInputs
from graphops_workflows.job.config import Resources

_SMALL_EDGES = 1_000_000
_SMALL_VALUES = 50_000_000


def inside_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def caller_started_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address(resources: Resources) -> str | None:
    address = resources.address or os.environ.get("RAY_ADDRESS") or ("auto" if inside_ray_job() else None)
    return None if address == "local" else address


def is_local(resources: Resources) -> bool:
    return resources.executor == "inline" or not (caller_started_ray() or cluster_address(resources))


def is_small(inputs: GraphInputs) -> bool:
    """Whether starting Ray and its actors would take longer than they could save."""
    values = inputs.nodes.rows * (inputs.nodes.features.stored_width + 256) if inputs.nodes else 0
    return values <= _SMALL_VALUES and (inputs.edges.rows if inputs.edges else 0) <= _SMALL_EDGES


def settle_executor(resources: Resources, inputs: GraphInputs) -> Resources:
    """A small graph runs in this process, unless the job asks for Ray, for actors, or has a cluster."""
    if is_local(resources) and not resources.model_fields_set & {"executor", "actors", "address"} and is_small(inputs):
        return resources.model_copy(update={"executor": "inline"})
    return resources
