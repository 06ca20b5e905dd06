"""Running units on threads of this process. They start at once, and NumPy, Arrow and the kernel release the GIL."""

import ctypes
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from threadpoolctl import threadpool_limits

from graphops.runtime.gpu_turns import sharing_gpu
from graphops.runtime.units import Receipt
from graphops_workflows.executor.scheduler import Ticket
from graphops_workflows.job.machine import environment_set, local_cores


class _Abandoned(BaseException):
    """Raised in a thread whose unit is no longer wanted."""


class ThreadBackend:
    """Runs units on a thread pool.

    With `share_a_gpu`, actor units take turns on the GPU, as `gpu_turns` describes. They then have a pool of their own,
    so that no task queues behind a unit that is waiting for its turn.
    """

    def __init__(self, workers: int, *, share_a_gpu: bool = False) -> None:
        self._workers = workers
        self._share_a_gpu = share_a_gpu
        self._lock = threading.Lock()
        self._start_pools()

    def _start_pools(self) -> None:
        self._pool = ThreadPoolExecutor(self._workers)
        self._gpu_pool = ThreadPoolExecutor(self._workers)
        self._gpu_lock = threading.RLock()
        self._outcomes: queue.SimpleQueue[tuple[Ticket, Receipt | Exception]] = queue.SimpleQueue()
        self._busy_threads: set[int] = set()

    def submit(self, ticket: Ticket) -> None:
        uses_gpu = self._share_a_gpu and ticket.unit.on_actor
        (self._gpu_pool if uses_gpu else self._pool).submit(self._run, ticket, uses_gpu=uses_gpu)

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        return [self._outcomes.get()]

    def size_actors(self, memory: int) -> None:
        """Do nothing, since this backend has no actors."""

    def reset(self) -> None:
        """Cancel the queued units, interrupt the running ones, and start again with new pools."""
        pools = (self._pool, self._gpu_pool)
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            for thread in list(self._busy_threads):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Abandoned))
        for pool in pools:
            pool.shutdown()
        self._start_pools()

    def _run(self, ticket: Ticket, *, uses_gpu: bool) -> None:
        self._busy_threads.add(threading.get_ident())
        try:
            with sharing_gpu(self._gpu_lock) if uses_gpu else nullcontext():
                self._outcomes.put((ticket, ticket.unit.run()))
        except Exception as error:
            self._outcomes.put((ticket, error))
        except BaseException as error:
            self._outcomes.put((ticket, RuntimeError(f"the unit ended with {error!r}")))
        finally:
            with self._lock:
                self._busy_threads.discard(threading.get_ident())


@contextmanager
def on_threads(workers: int, threads: int, *, share_a_gpu: bool = False) -> Iterator[ThreadBackend]:
    """Provide a `ThreadBackend`, with torch and BLAS limited to `threads` threads for each worker, as in an actor."""
    backend = ThreadBackend(workers, share_a_gpu=share_a_gpu)
    with _limiting_torch(threads), threadpool_limits(threads, "blas"):
        try:
            yield backend
        finally:
            backend.reset()


@contextmanager
def _limiting_torch(threads: int) -> Iterator[None]:
    """Limit torch's threads without importing it, which takes a second and which applying a saved model seldom needs.

    If a unit imports torch, it takes the limit from the environment.
    """
    before = local_cores()
    if torch := sys.modules.get("torch"):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
    try:
        with environment_set({"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}):
            yield
    finally:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(before)
