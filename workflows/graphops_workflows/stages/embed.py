"""Embedding all candidates. Those that differ only in their readout share one propagation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphops.embedding.readout import LayerReader, Readout
from graphops.embedding.theory import Resolved
from graphops.hashing import digest
from graphops.io.matrix import Matrix
from graphops.io.store import BundleRef, Plan
from graphops.partition.stored import StoredGraph
from graphops.spec import Candidate
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.ranking import ResultName
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.mixed import mixed_layer
from graphops_workflows.stages.sample import CALIBRATION, Samples
from graphops_workflows.stages.slabs import Source, Tiles, column_pass
from graphops_workflows.stages.train import train


@dataclass(frozen=True)
class Embedded:
    """Some groups of rows of one result, as tiles of the layers that it is made of."""

    candidate: Candidate
    depth: int
    layers: Mapping[int, Tiles]
    checkpoint: BundleRef | None = None
    losses: Sequence[float] = ()

    @property
    def key(self) -> str:
        tiles = {layer: tiles.key for layer, tiles in self.layers.items()}
        return digest(replace(self.candidate, name="embedding"), self.depth, tiles)

    def has(self, group: str) -> bool:
        return all(group in tiles.sizes for tiles in self.layers.values())

    def reader(self, group: str, rows: slice = slice(None)) -> LayerReader:
        return lambda layer: self.layers[layer].matrix(group).open().scaled(rows)

    def readout(self) -> Readout:
        return Readout(self.candidate, self.depth, self.reader(CALIBRATION))

    def rows(self, *groups: str) -> list[np.ndarray]:
        readout = self.readout()
        return [readout(self.reader(group)) for group in groups]


def source_for(resolved: Resolved, graph: StoredGraph, outside: tuple[Matrix, str] | None) -> Source:
    """Leaves out the settings that propagation does not depend on, so that equal work gets an equal key."""
    candidate = resolved.candidate
    if outside:
        return Source(outside[1], replace(resolved, candidate=Candidate(layers=0)), graph, outside[0])
    depth = candidate.depths[-1] if candidate.train else 1
    bare = replace(
        candidate,
        name="embedding",
        layers=depth,
        concat=False,
        whiten=False,
        normalize=True,
        depth_weights=(1.0,) * depth,
    )
    resolved = replace(resolved, candidate=bare)
    return Source(digest(resolved, graph.key), resolved, graph)


def embed_results(
    executor: Executor,
    context: Context,
    wanted: Iterable[tuple[Candidate, int]],
    sources: Mapping[str, Source],
    groups: Sequence[str],
    samples: Samples,
) -> dict[ResultName, Embedded]:
    sharing: dict[str, list[tuple[Candidate, int]]] = defaultdict(list)
    for candidate, depth in wanted:
        sharing[sources[candidate.name].key].append((candidate, depth))
    # The deepest go first, so that short work fills the gaps at the end.
    families = sorted(sharing.values(), key=lambda results: -max(depth for _, depth in results))
    plans = [_embed_family(context, results, sources[results[0][0].name], groups, samples) for results in families]
    return {name: embedded for family in executor.run_all(plans) for name, embedded in family.items()}


def _embed_family(
    context: Context, results: Sequence[tuple[Candidate, int]], source: Source, groups: Sequence[str], samples: Samples
) -> Plan[dict[ResultName, Embedded]]:
    layers = sorted({layer for candidate, depth in results for layer in candidate.terms(depth)})
    groups = sorted({*groups, *(CALIBRATION for candidate, _ in results if candidate.whiten)})
    checkpoint, losses = (yield from train(context, source)) if source.resolved.candidate.train else (None, [])
    if not source.resolved.candidate.mixes_columns:
        tiles = yield from column_pass(context, source, layers, groups, samples)
    else:
        tiles = {}
        for layer in range(layers[-1] + 1):
            source = (yield from mixed_layer(context, source, layer, checkpoint)) if layer else source
            if layer in layers:
                tiles[layer] = (yield from column_pass(context, source, [0], groups, samples))[0]
    return {
        (candidate.name, depth): Embedded(
            candidate, depth, {i: tiles[i] for i in candidate.terms(depth)}, checkpoint, losses
        )
        for candidate, depth in results
    }
