"""Draws all of a job's samples: each shard keeps its items with the smallest hashes, and one task merges them.

A sample is stored as named *groups*, each a set of nodes whose vectors are read together.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypedDict

import numpy as np

from graphops.matrix.arrays import Array
from graphops.matrix.device_copies import stored_arrays
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import USUAL_HOLDINGS, Plan, Unit, refs, run_unit, run_units, units_for
from graphops.runtime.workspace import Workspace
from graphops.sampling.base import ALL_ROWS, Calibration, Sample, Unusable
from graphops.sampling.draws import SAMPLER, Draw


class Drawn(TypedDict):
    """The summary of one drawn sample."""

    sizes: dict[str, int]  # the number of rows in each of its groups
    distinct: int  # the number of distinct nodes in them
    batch_size: int  # 0 unless its groups are cut into batches
    reason: str | None  # why it has no groups, if it could not be drawn


@dataclass(frozen=True)
class Samples:
    """A handle to all drawn samples, from which workers read each group's nodes and arrays."""

    key: str  # a name that changes with the graph and the samples, for use in cache keys
    ref: BundleRef = field(repr=False)
    drawn: dict[str, Drawn] = field(repr=False)  # the summary of each sample, by its name
    nodes: int = field(repr=False)  # the number of nodes in the graph

    def size(self, group: str) -> int:
        if group == ALL_ROWS:
            return self.nodes
        return next(drawn["sizes"][group] for drawn in self.drawn.values() if group in drawn["sizes"])

    def groups(self, samples: Iterable[Sample]) -> list[str]:
        return [group for sample in samples for group in self.drawn[sample.name]["sizes"]]

    def rows(self, group: str) -> np.ndarray:
        """Return the node numbers of a group."""
        return Bundle(self.ref).array(f"rows/{group}")

    def known(self, group: str) -> dict[str, np.ndarray]:
        """Return the arrays that go with a group, such as its labels."""
        return Bundle(self.ref).arrays(f"known/{group}/")

    def known_on(self, device: str, group: str) -> dict[str, Array]:
        """Return the arrays of `known` on the given device."""
        return stored_arrays(device, self.ref, f"known/{group}/")


@dataclass(frozen=True)
class Context:
    """The graph, its samples and the workspace, which every stage after sampling needs."""

    workspace: Workspace
    graph: StoredGraph
    samples: Samples
    whole: StoredGraph  # the original graph; `graph` may be a view of it with fewer edges
    # The fitted parameters of a saved model, keyed by the part of the embedding that each belongs to.
    fits: Mapping[object, BundleRef] = field(default_factory=dict)


def draw_samples(workspace: Workspace, graph: StoredGraph, wanted: Iterable[Sample]) -> Plan[Context]:
    """Draw the `wanted` samples and the calibration sample, and return the context for the later stages."""
    samples = list(dict.fromkeys([Calibration(), *wanted]))
    assert len({sample.name for sample in samples}) == len(samples), "two different samples share a name"
    folder = workspace.folder("sample", graph, SAMPLER, samples)
    draw = partial(_draw_from_shard, graph=graph, samples=samples, seed=workspace.seed)
    draws = (partial(draw, shard=i) for i in range(graph.shards))
    holds = graph.edge_task_holdings if any(sample.reads_edges for sample in samples) else USUAL_HOLDINGS
    shard_draws = yield from run_units(units_for(folder, "shard", draws, holds=holds))
    sizes = {sample.name: sample.expected_sizes(graph) for sample in samples}
    expected = {
        name: Drawn(sizes=group_sizes, distinct=sum(group_sizes.values()), batch_size=0, reason=None)
        for name, group_sizes in sizes.items()
    }
    merge = partial(_merge, graph=graph, shard_draws=refs(shard_draws), samples=samples, seed=workspace.seed)
    merged = yield from run_unit(Unit(folder / "merged-0.json", merge, expected=expected))
    return Context(workspace, graph, Samples(folder.name, merged.ref, merged.info, graph.nodes), graph)


def _draw_from_shard(writer: BundleWriter, graph: StoredGraph, shard: int, samples: list[Sample], seed: int) -> None:
    for sample in samples:
        draw = sample.draw(graph, shard, seed)
        writer.add(f"{sample.name}/hashes", draw.hashes)
        writer.add(f"{sample.name}/items", draw.items)


def _merge(
    writer: BundleWriter, graph: StoredGraph, shard_draws: Sequence[BundleRef], samples: list[Sample], seed: int
) -> dict[str, Drawn]:
    """Merge the shards' draws of each sample, and store its groups. A sample that is unusable records why."""
    bundles = [Bundle(ref) for ref in shard_draws]

    def merge_items(sample: Sample) -> np.ndarray:
        return Draw.merge((Draw(**bundle.arrays(f"{sample.name}/")) for bundle in bundles), sample.count(graph)).items

    pool = merge_items(Calibration())
    summaries = {}
    for sample in samples:
        try:
            groups = sample.groups(graph, pool if sample == Calibration() else merge_items(sample), pool, seed)
        except Unusable as reason:
            summaries[sample.name] = Drawn(sizes={}, distinct=0, batch_size=0, reason=str(reason))
            continue
        for name, group in groups.items():
            writer.add(f"rows/{name}", group.rows)
            for array_name, values in group.known.items():
                writer.add(f"known/{name}/{array_name}", values)
        distinct = len(np.unique(np.concatenate([group.rows for group in groups.values()])))
        sizes = {name: len(group.rows) for name, group in groups.items()}
        summaries[sample.name] = Drawn(
            sizes=sizes, distinct=distinct, batch_size=sample.batch_size(distinct), reason=None
        )
    return summaries
