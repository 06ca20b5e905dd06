"""Deciding whether a job runs in this process, on a local Ray, or on a cluster.

This module must not import Ray, which reads its environment variables on import.
"""

import os
import sys
from collections.abc import Iterable

from graphops.io.inputs import GraphInputs, Table
from graphops_workflows.job.config import Resources
from graphops_workflows.job.machine import actor_count, local_cores

# A job is small up to this many edges or table rows, and this many values for its nodes. These, and the limit on
# threads, are judgements.
_SMALL_EDGES = 1_000_000
_SMALL_VALUES = 50_000_000
_MAX_THREADS = 8
# Up to this multiple of a small job, starting and stopping Ray would take a quarter of the run or more.
_MAX_THREADED_SIZE = 16


def inside_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def caller_started_ray() -> bool:
    return sys.modules.get("ray") is not None and sys.modules["ray"].is_initialized()


def cluster_address(resources: Resources) -> str | None:
    """Return the address of the Ray cluster to attach to, or None if neither the job nor the environment names one."""
    address = resources.address or os.environ.get("RAY_ADDRESS") or ("auto" if inside_ray_job() else None)
    return None if address == "local" else address


def is_local(resources: Resources) -> bool:
    """Return whether the job runs on this machine alone, and not on a Ray that is already running."""
    return resources.executor == "inline" or not (caller_started_ray() or cluster_address(resources))


def size_of_graph(inputs: GraphInputs) -> float:
    """Return the graph's size as a multiple of a small job's. Up to 1, starting Ray costs more time than it saves."""
    values = inputs.nodes.rows * (inputs.nodes.features.stored_width + 256) if inputs.nodes else 0
    return max(values / _SMALL_VALUES, (inputs.edges.rows if inputs.edges else 0) / _SMALL_EDGES)


def size_of_tables(tables: Iterable[Table]) -> float:
    """Return the tables' size as a multiple of a small job's, as `size_of_graph` does."""
    return sum(table.rows for table in tables) / _SMALL_EDGES


def in_this_process(resources: Resources) -> Resources:
    """Return resources that run one unit on each core, since a small job's matrices gain little from threaded BLAS."""
    cores = min(local_cores() // resources.threads, _MAX_THREADS)
    return resources.model_copy(update={"executor": "inline", "actors": resources.actors or max(cores, 1)})


def settle_executor(resources: Resources, size: float) -> Resources:
    """Choose to run a small or medium job in this process, unless it sets its executor or actors, or has a cluster.

    A job of any size on one GPU also runs in this process, so that its matrices can stay on the device. With several
    GPUs, a large job runs on a local Ray, with an actor on each.
    """
    if not is_local(resources) or resources.model_fields_set & {"executor", "actors", "address"}:
        return resources
    if resources.device == "cuda":
        uses_several_gpus = size > _MAX_THREADED_SIZE and actor_count(resources, local=True) > 1
        return resources if uses_several_gpus else in_this_process(resources)
    if size <= 1:
        return in_this_process(resources)
    if size <= _MAX_THREADED_SIZE:
        return resources.model_copy(update={"executor": "inline", "actors": actor_count(resources, local=True)})
    return resources
