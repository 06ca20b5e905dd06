"""Graph embeddings as features: random features, propagated over the graph of all linked rows as of a few dates.

Rows are the nodes, and foreign keys are the edges. Every date starts from the same features for each id, so the vectors
of all dates share one space. An example reads the vectors of the last date before its cutoff. The block is expensive,
so a small trial first checks that it adds to the other features.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.blocks.base import Block, BlockContext
from graphops.blocks.ranking import judge_paths
from graphops.embedding.candidate import Candidate
from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import Evaluator
from graphops.embedding.passes import block_rows
from graphops.embedding.resolve import expression_for
from graphops.graph import blocks
from graphops.hashing import node_hash, to_unit
from graphops.io.ids import plain
from graphops.io.inputs import inspect_graph
from graphops.io.location import Location
from graphops.io.settings import Columns, GraphSource
from graphops.io.vectors import as_lists
from graphops.matrix.arrays import on_host
from graphops.matrix.rows import unit_rows
from graphops.partition.plan import default_shards, partition
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.sampling.base import ALL_ROWS, Calibration
from graphops.sampling.plan import Context, draw_samples
from graphops.tables.dataset import Dataset
from graphops.tables.features import Column, Feature, features_in, with_features
from graphops.tables.flatten import edge_ends
from graphops.tables.joins import ORDER, Piece, Rows, matches, stored_rows, whole
from graphops.tables.rows import EntitySample
from graphops.tables.scan import DETAIL, ID, TIME, times_of
from graphops.tasks.base import Task
from graphops.tasks.sample import PROBE, ROLE, TO_TRAIN

GROUP = "place in the graph"
_COLUMN = GROUP + DETAIL
_FEATURE = Feature(None, (GROUP,), "embedding", is_dated=True)
# A dense graph has mixed by the first depth, and one with long chains of keys needs the second.
_FULL = Candidate("vectors", dim=64, weights="mean", epsilon=-0.7, layers=(8, 32))
_TRIAL = replace(_FULL, dim=24)
_TRIAL_EDGES = 2_000_000  # the most edges in the trial; a judgement
_TRIAL_QUESTIONS = 12_000  # about the most questions on which the trial is judged; a judgement
_DATES = 5  # the dates on which the graph is embedded, over the span of the questions; a judgement
_ALWAYS = -1e30  # the time of an edge that has none


@dataclass(frozen=True)
class Vectors(Block):
    """The block that gives each question its entity's embedding in the graph of all linked rows."""

    name = "vectors"
    order = 50
    needs_target = True
    reads_columns = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return int(_FULL.dim) * len(_FULL.depths) * any(edge_ends(dataset, task.of))

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Return the dates to embed on, or None if a narrow trial on one date adds nothing to the other columns."""
        joins = context.tables.joins
        dataset = context.tables.dataset
        target = context.questions.target
        assert target
        if context.questions.outcomes is not None:  # A row is asked about before any of the dates has a vector for it.
            return None
        labelled = rows.where(pc.field(ROLE) == TO_TRAIN)
        cutoffs = yield from joins.gather(rows.map(_cutoffs_to_learn))
        (times,) = yield from joins.each(Rows((cutoffs,), 0), _times_to_learn)
        if not times:
            return None
        first, trial_date, later_questions = times
        last = context.questions.until
        total = sum(dataset.tables[name].seen for name, *_ in edge_ends(dataset, context.of))
        edges, earliest = yield from _write_edges(context, min(_TRIAL_EDGES / max(total, 1), 1), trial_date)
        if earliest > trial_date:
            return None
        judged_on = EntitySample(context.of, min(_TRIAL_QUESTIONS / later_questions, 1))
        vectors = yield from _propagate(context, GraphSource(edges), _TRIAL, judged_on)
        labelled = judged_on.among(labelled.where(pc.field(TIME) >= trial_date), ID)
        tried = yield from joins.join(labelled, ID, vectors, ID, partial(_look_up, np.array([trial_date]), 0))
        judge = partial(judge_paths, paths=[_FEATURE.path], columns=target.columns, seed=context.workspace.seed)
        (judged,) = yield from joins.run([partial(judge, sample=(yield from joins.gather(tried)))])
        return {"last": last, "step": (last - first) / _DATES * (1 + 1e-9)} if judged.info else None

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        joins = context.tables.joins
        needed = yield from joins.each(rows, partial(_dates_needed, last=fitted["last"], step=fitted["step"]))
        dates = np.unique(np.concatenate(needed))
        edges, earliest = yield from _write_edges(context, 1, dates.max(initial=_ALWAYS))
        rows = rows.map(_with_null_vectors)
        for number, date in enumerate(dates.tolist()):
            if earliest <= date:
                source = GraphSource(edges, columns=Columns(time="time"), as_of=date)
                vectors = yield from _propagate(context, source, _FULL, EntitySample(context.of, 1))
                rows = yield from joins.join(rows, ID, vectors, ID, partial(_look_up, dates, number))
        return rows


def _cutoffs_to_learn(rows: pa.Table) -> pa.Table:
    return rows.select([ORDER, TIME, ROLE]).filter(pc.field(ROLE) == TO_TRAIN)


def _times_to_learn(writer: BundleWriter, piece: Piece) -> list[float]:
    """Return the earliest cutoff of the training questions, one that most of them come after, and how many do."""
    times = times_of(whole(piece))
    if not len(times):
        return []
    first, later = np.quantile(times, [0, 0.4], method="lower").tolist()
    return [first, later, int((times >= later).sum())]


def _dates_needed(writer: BundleWriter, piece: Piece, last: float, step: float) -> list[float]:
    """Return the dates whose vectors these questions read.

    The dates lie on a grid that the model keeps, so a question's date does not depend on what else is asked.
    """
    times = np.concatenate([times_of(rows.filter(pc.not_equal(rows[ROLE], PROBE))) for rows in piece()])
    return np.unique(last + np.floor((times - last) / step) * step if step else times).tolist()


def _node_ids(keys: pa.ChunkedArray, table: str, of: str) -> np.ndarray:
    """Return the node ids of a table's keys. The lowest bit is 1 for entities, and 0 for the rows of other tables.

    An entity's id is otherwise its key, so that it keeps its shard.
    """
    values = keys.to_numpy().view(np.uint64)
    return (values | np.uint64(1) if table == of else node_hash(values, 0, table) & ~np.uint64(1)).view(np.int64)


def _write_edges(context: BlockContext, share: float, until: float) -> Plan[tuple[tuple[str, ...], float]]:
    """Write that share of the edges, and return their files and the time of the earliest edge."""
    tables = context.tables
    written = []
    for name, *ends in edge_ends(tables.dataset, context.of):
        rows = yield from tables.timed(name, only=[key for key, _ in ends])
        write = partial(_write_part, ends=ends, of=context.of, share=share, until=until, folder=tables.joins.folder)
        written += yield from tables.joins.each(rows, write, intact=partial(_part_exists, tables.joins.folder))
    parts = [part for part in written if part]
    return tuple((tables.joins.folder / name).uri for name, _ in parts), min(
        (time for _, time in parts), default=np.inf
    )


def _part_exists(folder: Location, part: tuple[str, float] | None) -> bool:
    return not part or (folder / part[0]).exists()


def _write_part(
    writer: BundleWriter,
    piece: Piece,
    *,
    ends: list[tuple[str, str]],
    of: str,
    share: float,
    until: float,
    folder: Location,
) -> tuple[str, float] | None:
    """Write the sampled edges of one piece, and return the file's name and its earliest time, or None if empty."""
    parts = []
    for rows in piece():
        rows = rows.select([TIME, *dict.fromkeys(key for key, _ in ends)]).drop_null()
        sources, targets = (_node_ids(rows[key], table, of) for key, table in ends)
        is_drawn = to_unit(node_hash((sources + 3 * targets).view(np.uint64), 0, "trial")) < share
        edges = pa.table({"src": sources, "dst": targets, "time": times_of(rows).clip(_ALWAYS)})
        parts.append(edges.filter(is_drawn & (sources != targets) & (times_of(rows) <= until)))
    if not len(edges := pa.concat_tables(parts)):
        return None
    encoding = {"compression": "none", "use_dictionary": False} if folder.is_local else {"compression": "zstd"}
    with (folder / f"{writer.attempt}.parquet").create() as sink:
        pq.write_table(edges, sink, **encoding)
    return f"{writer.attempt}.parquet", pc.min(edges["time"]).as_py()


def _propagate(context: BlockContext, source: GraphSource, candidate: Candidate, entities: EntitySample) -> Plan[Rows]:
    """Return those entities' vectors in that graph. They are made on the actors, as any embedding is."""
    workspace = replace(context.workspace, kept=None)
    joins = context.tables.joins
    inputs = inspect_graph(source)
    graph = (yield from partition(inputs, workspace.scratch, default_shards(inputs))).graph
    graph, exprs = (
        graph.within(workspace.room),
        [expression_for(candidate, depth, graph.size) for depth in candidate.depths],
    )
    evaluator = Evaluator((yield from draw_samples(workspace, graph, [])))
    found = yield from evaluator.evaluate(exprs, [ALL_ROWS])
    results = [found[expr] for expr in exprs]
    reading = (
        partial(_entity_vectors, context=evaluator.context, results=results, entities=entities, shard=i)
        for i in range(graph.shards)
    )
    receipts = yield from joins.run(reading, on_actor=True)
    yield from evaluator.retain([])
    return stored_rows(receipts, 4 * sum(each.width for each in results) * int(graph.nodes * entities.share))


def _entity_vectors(
    writer: BundleWriter, context: Context, results: list[Embedded], entities: EntitySample, shard: int
) -> int:
    """Write one shard's entity vectors, centred on their mean.

    The mean is all that deep layers leave of a large graph, and it moves from date to date.
    """
    graph = context.graph
    readers = [result.open(ALL_ROWS) for result in results]
    tables = 0
    centres = [read(np.sort(context.samples.rows(Calibration.name))).values.mean(axis=0) for read in readers]
    ids = graph.stored_ids(shard).to_numpy()
    start = graph.starts[shard]
    for rows in list(blocks(0, len(ids), block_rows(len(results) * results[0].read_width))) or [slice(0, 0)]:
        is_entity = (ids[rows] & 1 == 1) & entities.contains(ids[rows])
        nodes = slice(start + rows.start, start + rows.stop)
        depths = [
            unit_rows(on_host(read(nodes).values - centre)[is_entity])
            for read, centre in zip(readers, centres, strict=True)
        ]
        lists = as_lists(np.hstack(depths)).cast(pa.large_list(pa.float32()))
        writer.add(str(tables), pa.table({ID: ids[rows][is_entity], ORDER: ids[rows][is_entity], _COLUMN: lists}))
        tables += 1
    return tables


def _with_null_vectors(rows: pa.Table) -> pa.Table:
    return with_features(rows, {Column(_COLUMN, _FEATURE): pa.nulls(len(rows), pa.large_list(pa.float32()))})


def _look_up(dates: np.ndarray, number: int, rows: pa.Table, vectors: pa.Table) -> pa.Table:
    """Add the vectors of `dates[number]` to the questions for which that is the last date before the cutoff."""
    is_its_date = dates.searchsorted(times_of(rows), "right") - 1 == number
    places = matches(pa.chunked_array([rows[ID].to_numpy() | 1]), vectors[ID])
    found = plain(vectors[_COLUMN].take(pc.if_else(is_its_date, places, None)))
    if features_in(rows).get(_COLUMN) == _FEATURE:
        found = pc.coalesce(found, plain(rows[_COLUMN]))
    return with_features(rows, {Column(_COLUMN, _FEATURE): found})
