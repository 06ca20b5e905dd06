"""Opening the executor that a job's resources ask for."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from graphops import __version__
from graphops.errors import RunError
from graphops.io.local_copies import limit_local_copies
from graphops.io.location import Location
from graphops.io.text_model import encoding_on
from graphops.runtime.remembered import forget
from graphops_workflows.executor.local_ray import keeping_signal_handlers, local_ray
from graphops_workflows.executor.scheduler import Executor, InlineBackend
from graphops_workflows.executor.threads import on_threads
from graphops_workflows.executor.worker import WorkerSetup
from graphops_workflows.job.config import Resources
from graphops_workflows.job.machine import local_cores
from graphops_workflows.job.placement import caller_started_ray, cluster_address, is_local


@contextmanager
def open_executor(resources: Resources, actors: int, must_see: tuple[Location, ...]) -> Iterator[Executor]:
    """Provide an executor for the duration of the context, and release its workers afterwards.

    Unless the job runs inline, it uses the caller's Ray if there is one, or else attaches to the configured cluster, or
    else starts a private Ray. Each Ray worker first checks that it can see the files in `must_see`.
    """
    limit_local_copies(resources.cache)
    if resources.executor == "inline":
        try:
            threads = on_threads(actors, resources.threads, share_a_gpu=resources.device == "cuda")
            with encoding_on(resources.device), threads if actors > 1 else nullcontext(InlineBackend()) as inline:
                yield Executor(inline, resources.retries, resources.memory)
        finally:
            forget()
        return
    with ExitStack() as stack:
        local = is_local(resources)
        if local:
            # A stage runs either tasks or actors, so CPUs are declared for both: actors can start while tasks run.
            stack.enter_context(local_ray(local_cores() + actors * resources.threads))
        elif not caller_started_ray():
            stack.enter_context(_attached(cluster_address(resources)))
        from graphops_workflows.executor.ray_backend import RayBackend

        setup = WorkerSetup(
            __version__, must_see, resources.cache, os.path.expanduser("~") if local else None, resources.deadline / 4
        )
        backend = RayBackend(resources, actors, setup, local_cores() if local else None)
        stack.callback(backend.reset)
        yield Executor(backend, resources.retries, resources.memory)


@contextmanager
def _attached(address: str | None) -> Iterator[None]:
    """Connect to an existing Ray cluster for the duration of the context."""
    import ray

    try:
        with keeping_signal_handlers():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise RunError(f"cannot attach to the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
