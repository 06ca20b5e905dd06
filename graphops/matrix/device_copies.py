"""A per-process GPU cache of stored arrays, so that the process's next task need not upload them again."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from graphops.matrix.arrays import Array, on_device, on_host
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.remembered import LruCache

T = TypeVar("T")

_GPU_MEMORY_SHARE = 0.15  # the cache's share of the GPU's total memory; a judgement
_copies = LruCache()


def device_copy(device: str, key: Hashable, size: int, load: Callable[[], T]) -> T:
    """Return the cached GPU value for `key`, of `size` bytes, calling `load` on a miss. It must not be modified."""
    import torch

    return _copies.get(
        (torch.device(device).index or 0, key),
        load,
        size,
        lambda: int(_GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[1]),
    )


def stored_array(device: str, ref: BundleRef, name: str) -> Array:
    """Return a bundle's array on a device, through the GPU cache. It must not be modified."""
    bundle = Bundle(ref)
    if device == "cpu" or ref.held:  # a `held` bundle lives in memory and not in a file, and is not cached
        return on_device(bundle.array(name), device)
    return device_copy(device, (ref, name), bundle.index[name]["size"], lambda: on_device(bundle.array(name), device))


def stored_arrays(device: str, ref: BundleRef, prefix: str = "") -> dict[str, Array]:
    """Return the `stored_array` of each name that starts with `prefix`, keyed by the rest of the name."""
    names = (name for name in Bundle(ref).index if name.startswith(prefix))
    return {name.removeprefix(prefix): stored_array(device, ref, name) for name in names}


def add_array(writer: BundleWriter, name: str, values: Array) -> None:
    """Add an array or a tensor to a bundle. A tensor stays on its GPU if the bundle is in memory."""
    writer.add(name, values if writer.is_in_memory else on_host(values))
