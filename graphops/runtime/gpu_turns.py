"""Taking turns on a GPU that the threads of one process share.

A unit sizes its work by the GPU's free memory, so only one may compute there at a time. It gives up its turn during
long work on the host, such as writing Parquet or fitting trees, much as NumPy releases Python's global lock. In a
thread that shares no GPU, nothing here has any effect.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


class _Turn(threading.local):
    lock: "threading.RLock | None" = None  # the lock of the GPU that this thread shares, if it shares one
    is_held = False


_turn = _Turn()


@contextmanager
def sharing_gpu(lock: "threading.RLock") -> Iterator[None]:
    """Wait for this thread's turn on the GPU that `lock` guards, and keep it for the duration of the context."""
    try:
        _turn.lock = lock
        _set_held(is_held=True)
        yield
    finally:
        _turn.lock = None
        _turn.is_held = False
        with suppress(RuntimeError):  # An interrupt may have come while the lock was not held.
            lock.release()


@contextmanager
def gpu_released() -> Iterator[None]:
    """Let other threads use the GPU during work that needs only the host.

    Whatever the caller has on the GPU stays there, so it should not be much.
    """
    was_held = _turn.is_held
    _set_held(is_held=False)
    try:
        yield
    finally:
        _set_held(is_held=was_held)


def made_on_gpu(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, holding the GPU only while each is computed. Use it within `gpu_released`."""
    while True:
        _set_held(is_held=True)
        try:
            item = next(items)
        except StopIteration:
            return
        finally:
            _set_held(is_held=False)
        yield item


def _set_held(*, is_held: bool) -> None:
    if _turn.lock is None or _turn.is_held == is_held:
        return
    if is_held:
        _turn.lock.acquire()
    else:
        _turn.lock.release()
    _turn.is_held = is_held
