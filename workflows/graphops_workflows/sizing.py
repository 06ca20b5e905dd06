"""How wide slabs can be, and the memory and disk that a job needs."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from graphops.embedding.theory import Resolved
from graphops.embedding.widths import NARROWEST_SLAB, value_bytes, widest_slab
from graphops.errors import InputError
from graphops.metrics.sampling import CALIBRATION_ROWS
from graphops_workflows.config import Job, Resources

PROCESS_BYTES = 400 << 20  # Python, Ray, Arrow and torch, with one shard and one block of rows in hand
RAY_BYTES = 600 << 20  # the driver and Ray's own processes
TASK_BYTES = 600 << 20
_NODE_BYTES = 24  # keys, coefficients and norms
_CLUSTER_ACTORS = 4
_UNIT_VALUES = 1 << 24  # on a small graph one unit takes several slabs


def format_bytes(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{math.ceil(count / 2**20):,} MiB"


def actor_count(resources: Resources, *, local: bool) -> int:
    """A cluster that has not grown yet shows no CPUs, so nothing is detected there."""
    if resources.executor == "inline":
        return 1
    if resources.actors or not local:
        return resources.actors or _CLUSTER_ACTORS
    by_memory = psutil.virtual_memory().total * 0.75 // resources.memory
    return 1 if resources.device == "cuda" else max(1, min(local_cores() // resources.threads, int(by_memory)))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def slab_memory(nodes: int, width: int, precision: str) -> int:
    return PROCESS_BYTES + nodes * (2 * width * value_bytes(precision) + _NODE_BYTES)


def slab_width(nodes: int, columns: int, precision: str, resources: Resources, actors: int) -> int:
    """The widest power of two that fits the budget and leaves a slab for each actor."""
    width = resources.slab_width or widest_slab(resources.device, precision)
    while not resources.slab_width and width > 16 and width * actors > columns:
        width //= 2
    while width > NARROWEST_SLAB and slab_memory(nodes, min(width, columns), precision) > resources.memory:
        width = max(width // 2, NARROWEST_SLAB)
    width = min(width, columns)
    if (needed := slab_memory(nodes, width, precision)) > resources.memory:
        raise InputError(
            f"an actor needs {format_bytes(needed)} for {width} columns of {nodes:,} nodes, "
            f"and resources.memory is {format_bytes(resources.memory)}. Raise it"
        )
    return width


def unit_columns(nodes: int, columns: int, width: int, actors: int) -> int:
    return width * max(1, min(_UNIT_VALUES // (nodes * width), columns // (width * actors)))


@dataclass(frozen=True)
class Needs:
    slab_width: int
    actor_memory: int
    total_memory: int
    scratch_disk: int
    output_disk: int


def estimate_needs(
    job: Job, candidates: Sequence[Resolved], nodes: int, edge_rows: int, id_bytes: float, features: int, actors: int
) -> Needs:
    """Peak figures. Raises InputError if an actor's budget is too small."""
    widths = [
        (slab_width(nodes, resolved.input_width, resolved.candidate.precision, job.resources, actors), resolved)
        for resolved in candidates
    ]
    slabs = max(slab_memory(nodes, width, resolved.candidate.precision) for width, resolved in widths)
    results = [(resolved, depth) for resolved in candidates for depth in resolved.candidate.depths]
    widest = max(resolved.result_width(depth) for resolved, depth in results)
    batches, size = job.recoverability.batches, min(job.recoverability.batch_size, nodes)
    pair_rows = min(nodes, 4 * job.reconstruction.pairs)
    scoring = PROCESS_BYTES + 2 * 4 * widest * pair_rows + 3 * 4 * size**2
    actor_memory = max(slabs, scoring)

    sampled = pair_rows + min(nodes, CALIBRATION_ROWS) + (nodes if batches == "all" else min(nodes, batches * size))
    directed_edges = edge_rows * (1 if job.graph.directed else 2)
    # Edge pieces repeat their distinct ids, and a piece has about 4M end points.
    mentions = 2 * edge_rows * min(1.0, nodes / 4e6 * (1 - math.exp(-4e6 / nodes)))
    scratch = (
        8 * edge_rows + 12 * directed_edges + mentions * (id_bytes + 4) + nodes * (2 * id_bytes + 36 + 8 * features)
    )
    scratch += sum(4 * resolved.width(depth) * sampled for resolved, depth in results)
    for resolved in (resolved for resolved in candidates if resolved.candidate.mixes_columns):
        scratch += sum(8 * nodes * resolved.width(layer) for layer in range(resolved.candidate.depths[-1]))
    sizes = sorted((4 * nodes * resolved.result_width(depth) for resolved, depth in results), reverse=True)
    saved = sum({"all": sizes, "best": sizes[:2], "none": []}[job.save])
    total = actors * max(actor_memory, TASK_BYTES) + (RAY_BYTES if job.resources.executor == "ray" else 0)
    return Needs(max(width for width, _ in widths), actor_memory, total, int(scratch + saved), saved)
