"""Choosing the rows that the metrics need, before anything is embedded, so that only those are written."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphops.embedding.sparsify import held_out
from graphops.graph import TEST, TRAIN, Shard, blocks, is_labelled
from graphops.io.store import Bundle, BundleRef, BundleWriter, Plan, refs, stage_folder, units_for
from graphops.metrics import sampling
from graphops.metrics.sampling import Draw, PairSample
from graphops.partition.stored import StoredGraph
from graphops.spec import Recoverability
from graphops_workflows.stages.context import Context

BATCHES_IN_GROUP = 4
CALIBRATION, PAIRS, LINKS, PROBE = "calibration", "pairs", "links", "probe"


@dataclass(frozen=True)
class _Wanted:
    """A count of 0 means that no metric needs the sample."""

    seed: int
    batches: Recoverability | None
    pairs: int
    links: int
    holdout: float
    probe: int

    def counts(self, nodes: int) -> dict[str, int]:
        labels = sampling.rows_for_batches(self.batches, nodes) if self.batches else 0
        return {
            "labels": labels,
            PAIRS: self.pairs,
            LINKS: self.links,
            PROBE: self.probe,
            CALIBRATION: sampling.CALIBRATION_ROWS,
        }


@dataclass(frozen=True)
class Samples:
    """Named groups of nodes. Section `<group>/rows` holds a group's nodes, and others what is known of them."""

    key: str
    ref: BundleRef
    sizes: dict[str, int]
    batch_groups: int
    batch_size: int
    distinct: float  # the share of the batches' rows that are not repeats
    unscorable: str | None
    homophily: float | None

    def array(self, group: str, name: str) -> np.ndarray:
        return Bundle(self.ref).array(f"{group}/{name}")

    def pair_sample(self, group: str) -> PairSample:
        return PairSample(**{name: self.array(group, name) for name in PairSample.__dataclass_fields__})


def batch_group(number: int) -> str:
    return f"batches{number}"


def draw_samples(context: Context, graph: StoredGraph) -> Plan[Samples]:
    job, asked, labelled = context.job, set(context.metrics), graph.target is not None
    supervised = any(candidate.is_supervised for candidate in job.candidates or ())
    batches = Recoverability(job.recoverability.batch_size, job.recoverability.batches)
    wanted = _Wanted(
        job.seed,
        batches if labelled and "recoverability" in asked else None,
        job.reconstruction.pairs * bool(asked & {"reconstruction", "communities"}),
        job.link_prediction.pairs * ("link_prediction" in asked),
        job.link_prediction.holdout,
        job.classification.rows * (labelled and (supervised or bool(asked & {"classification", "communities"}))),
    )
    folder = stage_folder(context.scratch, "sample", graph.key, sampling.SAMPLER, wanted)
    drawn = yield units_for(folder, "shard", _draw_from_shard, ((graph, i, wanted) for i in range(graph.shards)))
    (merged,) = yield units_for(folder, "merged", _merge, [(graph, refs(drawn), wanted)])
    alike, compared = (sum(receipt.info[name] for receipt in drawn) for name in ("alike", "compared"))
    return Samples(folder.name, merged.ref, **merged.info, homophily=alike / compared if compared else None)


def _draw_from_shard(writer: BundleWriter, graph: StoredGraph, number: int, wanted: _Wanted) -> dict[str, Any]:
    shard, keys, seed, counts = graph.adjacency()[number], graph.column("keys"), wanted.seed, wanted.counts(graph.nodes)
    nodes = np.arange(shard.nodes.start, shard.nodes.stop)
    pools = {CALIBRATION: (nodes, "nodes")}
    if graph.target:
        labelled = is_labelled(graph.column("labels", number))
        split = graph.column("split", number) if graph.has_split else np.full(shard.size, TRAIN)
        pools["labels"] = nodes[labelled & (split == TRAIN)], "labels"
        pools[PROBE] = nodes[labelled & np.isin(split, (TRAIN, TEST))], "probe"
    draws = {
        name: sampling.draw_nodes(pool, keys, counts[name], seed, purpose) for name, (pool, purpose) in pools.items()
    }
    if wanted.pairs:
        draws[PAIRS] = sampling.draw_edges(shard, keys, wanted.pairs, seed, directed=graph.directed)
    if wanted.links:
        hidden = shard.keep(held_out(shard, keys, wanted.holdout, seed))
        draws[LINKS] = sampling.draw_edges(hidden, keys, wanted.links, seed, directed=graph.directed)
    for name, draw in draws.items():
        writer.add(f"{name}/hashes", draw.hashes)
        writer.add(f"{name}/items", draw.items)
    return _count_alike(graph, shard)


def _count_alike(graph: StoredGraph, shard: Shard) -> dict[str, int]:
    """Edges between labelled nodes, and those among them within one class."""
    if not graph.target or graph.target.kind != "classes":
        return {"alike": 0, "compared": 0}
    labels = graph.column("labels").astype(np.int16)  # small enough to stay in the cache for longer
    sources, targets = labels[shard.indices], np.repeat(labels[shard.nodes], shard.degrees)
    known = (sources >= 0) & (targets >= 0)
    return {"alike": int(np.count_nonzero(known & (sources == targets))), "compared": int(np.count_nonzero(known))}


def _merge(writer: BundleWriter, graph: StoredGraph, drawn: tuple[BundleRef, ...], wanted: _Wanted) -> dict[str, Any]:
    bundles, counts, sizes = [Bundle(ref) for ref in drawn], wanted.counts(graph.nodes), {}

    def merged(name: str) -> np.ndarray:
        draws = (Draw(bundle.array(f"{name}/hashes"), bundle.array(f"{name}/items")) for bundle in bundles)
        return Draw.merge(draws, counts[name]).items

    def add_group(group: str, rows: np.ndarray, **known: np.ndarray) -> None:
        sizes[group] = len(rows)
        for name, values in (known | {"rows": rows}).items():
            writer.add(f"{group}/{name}", values)

    pool = merged(CALIBRATION)
    add_group(CALIBRATION, pool)
    for group in (group for group in (PAIRS, LINKS) if counts[group]):
        # Non-edges are checked against the whole graph, so that a held-out edge is never taken for one.
        rows, pairs = sampling.sample_pairs(
            graph.adjacency(), merged(group), pool, counts[group], wanted.seed
        ).compact()
        add_group(group, rows, **vars(pairs))
    if wanted.probe:
        rows = merged(PROBE)
        split = (
            graph.take("split", rows)
            if graph.has_split
            else sampling.default_split(graph.take("keys", rows), wanted.seed)
        )
        add_group(PROBE, rows, labels=graph.take("labels", rows), split=split)
    info = {
        "sizes": sizes,
        "batch_groups": 0,
        "batch_size": 0,
        "distinct": 1.0,
        "unscorable": "the graph has no labels",
    }
    if not wanted.batches:
        return info
    rows = merged("labels")
    rows = rows[: sampling.rows_for_batches(wanted.batches, len(rows))]
    labels = graph.take("labels", rows)
    if reason := sampling.why_unscorable(labels):
        return info | {"unscorable": reason}
    batches = sampling.batch_positions(wanted.batches, len(rows))
    groups = [batches[some].ravel() for some in blocks(0, len(batches), BATCHES_IN_GROUP)]
    for number, positions in enumerate(groups):
        add_group(batch_group(number), rows[positions], labels=labels[positions])
    distinct = len(rows) / batches.size
    return info | {
        "batch_groups": len(groups),
        "batch_size": batches.shape[1],
        "distinct": distinct,
        "unscorable": None,
    }
