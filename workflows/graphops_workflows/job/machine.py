"""How many actors a job gets."""

import os

import psutil

from graphops_workflows.job.config import Resources

_CLUSTER_ACTORS = 4


def actor_count(resources: Resources, *, local: bool) -> int:
    """A cluster that has not grown yet shows no CPUs, so nothing is detected there."""
    if resources.executor == "inline":
        return resources.actors or 1
    if resources.actors or not local:
        return resources.actors or _CLUSTER_ACTORS
    by_memory = psutil.virtual_memory().total * 0.75 // resources.memory
    return 1 if resources.device == "cuda" else max(1, min(local_cores() // resources.threads, int(by_memory)))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
