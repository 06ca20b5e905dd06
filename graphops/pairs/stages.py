"""The steps that scoring pairs takes with and without times: describe the examples, fit a model, and score the rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphops.io.location import Location
from graphops.pairs.block import GraphSnapshot, PairBlock
from graphops.pairs.log import PairEvents
from graphops.pairs.model import MIN_POSITIVES, ExamplesSummary, FittedPairModel, PairModel, fit_model
from graphops.pairs.table import PIECE_ROWS, Piece, ScannedPairs
from graphops.partition.stored import StoredGraph
from graphops.predict.assessment import Assessment
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan, Receipt, Unit, refs, run_unit, run_units, units_for

POSITIVES = 20_000  # about the most edges that one model learns from; a judgement
_EXAMPLE_BYTES = 6 * POSITIVES * 4 * 150  # six examples for each positive, with 150 float32 features
_COSTLY_FROM_EDGES = 1 << 20  # on a smaller graph, testing a part of the block costs more than computing it

# A function that returns the scores of some pairs, and a mask of the pairs that are fallbacks.
Scorer = Callable[[PairEvents], tuple[np.ndarray, np.ndarray]]


class ScoredPeriod(NamedTuple):
    """The scores that one model gave, with a bundle for each piece of the table."""

    pieces: tuple[BundleRef, ...]
    fitted: FittedPairModel | None  # None if there were too few edges to fit a model
    cutoff: float | None = None  # for timed edges, the time before which the model knows them


def describe_examples(
    block: PairBlock,
    graph: StoredGraph,
    receipt: Location,
    work: Callable[[BundleWriter, GraphSnapshot], ExamplesSummary],
) -> Plan[list[Receipt[ExamplesSummary]]]:
    """Run `work` on the snapshot of `graph`. The result is empty if there is no edge, or no positive example."""

    def describe(snapshot: GraphSnapshot) -> Plan[Receipt[ExamplesSummary]]:
        holds = snapshot.holds + 3 * _EXAMPLE_BYTES
        expected = ExamplesSummary(features=[], positives=POSITIVES)
        return run_unit(Unit(receipt, work, (snapshot,), on_actor=True, holds=holds, expected=expected))

    if not graph.edges.count:
        return []
    described = yield from block.with_snapshot(graph, block.parts, describe)
    return [described] if described.info["positives"] else []


def fit_and_score(
    block: PairBlock,
    graph: StoredGraph,
    folder: Location,
    examples: Sequence[Receipt[ExamplesSummary]],
    baseline: str,
    *,
    pairs: ScannedPairs,
    scorer: Callable[[GraphSnapshot, PairModel], Scorer],
    times: tuple[float, float] = (-np.inf, np.inf),
) -> Plan[ScoredPeriod]:
    """Fit a model on the examples, and score the pairs whose times are in the closed range `times` on `graph`."""
    model = PairModel()
    fitted = None
    parts = []
    if sum(each.info["positives"] for each in examples) >= MIN_POSITIVES:
        fit = partial(
            fit_model,
            stored=refs(examples),
            features=examples[0].info["features"],
            costly=block.parts if graph.edges.count >= _COSTLY_FROM_EDGES else [],
            baseline=baseline,
            seed=block.context.workspace.seed,
        )
        expected = FittedPairModel(dropped=[], assessment=Assessment(scores={}))
        receipt = yield from run_unit(
            Unit(folder / "model.json", fit, on_actor=True, holds=5 * _EXAMPLE_BYTES, expected=expected)
        )
        model = PairModel(receipt.ref)
        fitted = receipt.info
        parts = [part for part in block.parts if part not in fitted["dropped"]]

    def score(snapshot: GraphSnapshot) -> Plan[list[Receipt[None]]]:
        work = partial(_score_piece, open_scorer=partial(scorer, snapshot, model), times=times)
        scoring = (partial(work, piece=piece) for piece in pairs.pieces)
        holds = snapshot.holds + 160 * PIECE_ROWS
        disk = 9 * pairs.rows // max(len(pairs.pieces), 1)
        return run_units(units_for(folder / pairs.key, "scores", scoring, on_actor=True, holds=holds, disk=disk))

    return ScoredPeriod(refs((yield from block.with_snapshot(graph, parts, score))), fitted)


def _score_piece(
    writer: BundleWriter, *, piece: Piece, open_scorer: Callable[[], Scorer], times: tuple[float, float]
) -> None:
    pairs = piece.pairs()
    rows = np.flatnonzero((pairs.times >= times[0]) & (pairs.times <= times[1]))
    if len(rows):
        scores, is_fallback = open_scorer()(pairs.take(rows))
        writer.add("rows", rows.astype(np.int32))
        writer.add("scores", scores.astype(np.float32))
        writer.add("is_fallback", is_fallback)
