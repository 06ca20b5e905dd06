"""Sizing a job to its machine: the number of actors, and how much of its matrices stays in memory."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil

from graphops.errors import InputError
from graphops.runtime.units import format_bytes
from graphops_workflows.job.config import Resources

CONTROL_GROUPS = Path("/sys/fs/cgroup")
CUDA_BYTES = 2 << 30  # an allowance of host memory for the CUDA libraries and context of each process that uses a GPU
_CLUSTER_ACTORS = 4  # the default on a cluster; a judgement
_GPU_SHARE = 0.4  # the share of free GPU memory for stored matrices, leaving the rest for work; a judgement


def actor_count(resources: Resources, *, local: bool) -> int:
    """Return the number of actors: the job's own, or else one for each core or GPU that memory allows.

    A cluster gets a fixed default, since one that has not scaled up yet reports no CPUs.
    """
    if resources.executor == "inline":
        return resources.actors or 1
    if resources.actors or not local:
        return resources.actors or _CLUSTER_ACTORS
    by_memory = local_memory() * 0.75 // resources.memory
    by_devices = local_gpus() if resources.device == "cuda" else local_cores() // resources.threads
    return max(1, min(by_devices, int(by_memory)))


def resident_bytes(resources: Resources) -> int:
    """Return how many bytes of matrices may stay in memory. It is 0 with Ray, whose actors share only files."""
    if resources.executor != "inline":
        return 0
    if resources.device == "cpu":
        return resources.memory // 2
    from graphops.matrix.devices import free_bytes

    return int(_GPU_SHARE * free_bytes(resources.device))


def local_cores() -> int:
    """Return the number of cores that this process may use, allowing for a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (_numbers(folder / "cpu.max") for folder in _control_groups())
    version_1_quota = _numbers(CONTROL_GROUPS / "cpu/cpu.cfs_quota_us") + _numbers(
        CONTROL_GROUPS / "cpu/cpu.cfs_period_us"
    )
    return min([cores, *(math.ceil(each[0] / each[1]) for each in (*quotas, version_1_quota) if len(each) == 2)])


def local_gpus() -> int:
    """Return the number of GPUs that this process may use, allowing for CUDA_VISIBLE_DEVICES."""
    import torch

    return torch.cuda.device_count()


def local_memory() -> int:
    """Return the bytes of memory that this process may use, allowing for a container's limit."""
    files = [*(folder / "memory.max" for folder in _control_groups()), CONTROL_GROUPS / "memory/memory.limit_in_bytes"]
    return min([psutil.virtual_memory().total, *(limit for file in files for limit in _numbers(file))])


@contextmanager
def environment_set(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within this context, and restore them afterwards."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def require_room(needed: int, actors: int) -> None:
    """Refuse a job that needs more bytes of memory than this machine has."""
    if needed > local_memory():
        advice = "Lower resources.actors or resources.memory" if actors > 1 else "Lower resources.memory"
        raise InputError(
            f"the job needs {format_bytes(needed)} of memory, and this machine has {format_bytes(local_memory())}. "
            f"{advice}, or run it on a cluster"
        )


def _control_groups() -> list[Path]:
    """Return the folders of this process's cgroup and its ancestors, each of which may set a limit."""
    own = Path("/proc/self/cgroup")
    lines = own.read_text().splitlines() if own.exists() else []
    path = Path(next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), ""))
    return [CONTROL_GROUPS / each for each in (path, *path.parents)]


def _numbers(file: Path) -> list[int]:
    """Return the numbers in a cgroup file, skipping the "max" or -1 that means no limit."""
    return [int(word) for word in file.read_text().split() if word.isdecimal()] if file.is_file() else []
