"""Whether a run has a cluster to attach to. Deciding must not import Ray, which reads its switches on import."""

import os
import sys

from graphops_workflows.job.config import Resources


def inside_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def caller_started_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address(resources: Resources) -> str | None:
    address = resources.address or os.environ.get("RAY_ADDRESS") or ("auto" if inside_ray_job() else None)
    return None if address == "local" else address


def is_local(resources: Resources) -> bool:
    return resources.executor == "inline" or not (caller_started_ray() or cluster_address(resources))
