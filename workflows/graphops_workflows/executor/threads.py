"""Running units on threads of this process. They start at once, and NumPy, Arrow and the kernel release the GIL."""

import ctypes
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from threadpoolctl import threadpool_limits

from graphops.runtime.units import Receipt
from graphops_workflows.executor.scheduler import Ticket


class _Abandoned(BaseException):
    """Raised in a thread whose unit is no longer wanted."""


class ThreadBackend:
    """Runs units on a thread pool.

    With `share_a_gpu`, actor units run one at a time, because each sizes its work by the GPU's free memory.
    """

    def __init__(self, workers: int, *, share_a_gpu: bool = False) -> None:
        self._max_actor_units = 1 if share_a_gpu else workers
        self._actor_slots = threading.Semaphore(self._max_actor_units)
        self._workers = workers
        self._pool = ThreadPoolExecutor(workers)
        self._outcomes: queue.SimpleQueue[tuple[Ticket, Receipt | Exception]] = queue.SimpleQueue()
        self._busy_threads: set[int] = set()
        self._lock = threading.Lock()

    def submit(self, ticket: Ticket) -> None:
        self._pool.submit(self._run, ticket)

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        return [self._outcomes.get()]

    def size_actors(self, memory: int) -> None:
        """Do nothing, since this backend has no actors."""

    def reset(self) -> None:
        """Cancel the queued units, interrupt the running ones, and start again with a new pool."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            for thread in list(self._busy_threads):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Abandoned))
        self._pool.shutdown()
        self._actor_slots = threading.Semaphore(self._max_actor_units)
        self._pool = ThreadPoolExecutor(self._workers)
        self._outcomes = queue.SimpleQueue()
        self._busy_threads = set()

    def _run(self, ticket: Ticket) -> None:
        self._busy_threads.add(threading.get_ident())
        try:
            with self._actor_slots if ticket.unit.on_actor else nullcontext():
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
    import torch

    backend = ThreadBackend(workers, share_a_gpu=share_a_gpu)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, "blas"):
            yield backend
    finally:
        backend.reset()
        torch.set_num_threads(before)
