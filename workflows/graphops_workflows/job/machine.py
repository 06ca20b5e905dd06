"""How many actors a job gets, and how much of its matrices stays in memory."""

import os

import psutil

from graphops_workflows.job.config import Resources

_CLUSTER_ACTORS = 4
_GPU_SHARE = 0.4  # the rest is for slabs, the graph and scores


def actor_count(resources: Resources, *, local: bool) -> int:
    """A cluster that has not grown yet shows no CPUs, so nothing is detected there."""
    if resources.executor == "inline":
        return resources.actors or 1
    if resources.actors or not local:
        return resources.actors or _CLUSTER_ACTORS
    by_memory = psutil.virtual_memory().total * 0.75 // resources.memory
    return 1 if resources.device == "cuda" else max(1, min(local_cores() // resources.threads, int(by_memory)))


def resident_bytes(resources: Resources) -> int:
    """Actors share nothing but files."""
    if resources.executor != "inline":
        return 0
    if resources.device == "cpu":
        return resources.memory // 2
    from graphops.matrix.devices import free_bytes

    return int(_GPU_SHARE * free_bytes(resources.device))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
