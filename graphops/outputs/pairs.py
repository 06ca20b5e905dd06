"""The `pairs` output: the rows of the user's table of pairs, each with a score."""

from collections.abc import Sequence
from functools import partial

import pyarrow.compute as pc

from graphops.io.inputs import EdgeTable, GraphInputs
from graphops.io.location import Location
from graphops.outputs.base import Written
from graphops.outputs.parts import FOR_ANSWERS, Part, is_staged, write_tables
from graphops.pairs import timed, untimed
from graphops.pairs.block import PairBlock
from graphops.pairs.stages import ScoredPeriod
from graphops.pairs.table import FALLBACK, PAIRS, ScannedPairs, row_bytes, scan_pairs
from graphops.pairs.walks import MIN_WIDTH, Walks
from graphops.predict.assessment import Assessment
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, run_units, units_for
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Estimate

_BASELINE_NAMES = {
    untimed.BASELINE: "a baseline of weighted common neighbours (resource allocation)",
    timed.BASELINE: "a baseline of the pair's recency alone",
}


def write_pairs(context: Context, inputs: GraphInputs, table: EdgeTable, staging: Location) -> Plan[Written]:
    """Score every row of `table` on the graph of `inputs`, and write the rows to `staging` in their own order."""
    graph = context.graph
    pairs = yield from scan_pairs(context.workspace, table, inputs, graph)
    if graph.has_times:  # The width must not follow the graph's size, which later edges change.
        scored = yield from timed.score_timed((yield from PairBlock.on(context, Walks(MIN_WIDTH))), pairs, inputs)
    else:
        scored = yield from untimed.score_untimed((yield from PairBlock.on(context, Walks.for_size(graph))), pairs)
    work = partial(_write_piece, pairs=pairs, scored=scored, staging=staging)
    units = units_for(
        context.workspace.folder("pairs-output", graph, pairs.key, staging),
        "part",
        (partial(work, number=number) for number in range(len(pairs.pieces))),
        output=(row_bytes(table) + 5) * pairs.rows // len(pairs.pieces),
        expected=(Part(name="", size=0, checksum=""), 0),
        intact=partial(_is_intact, staging=staging),
    )
    written = [receipt.info for receipt in (yield from run_units(units))]
    fitted = scored[-1].fitted
    assessment = fitted["assessment"] if fitted else Assessment(scores={})
    statement = _statement(assessment, scored, pairs, sum(fallbacks for _, fallbacks in written))
    return Written([staging / part["name"] for part, _ in written], assessment, statement)


def _write_piece(
    writer: BundleWriter, *, number: int, pairs: ScannedPairs, scored: Sequence[ScoredPeriod], staging: Location
) -> tuple[Part, int]:
    """Write one part, and count its fallbacks."""
    rows = pairs.pieces[number].with_scores([each.pieces[number] for each in scored], pairs.types)
    return write_tables(writer, iter([rows]), staging, **FOR_ANSWERS), pc.sum(rows[FALLBACK]).as_py()


def _is_intact(written: tuple[Part, int], staging: Location) -> bool:
    return is_staged(written[0], staging)


def _statement(assessment: Assessment, scored: Sequence[ScoredPeriod], pairs: ScannedPairs, fallbacks: int) -> str:
    """Say what to expect of the scores, by the latest model."""
    fitted = scored[-1].fitted
    sentences = [f"{PAIRS}/ has a score for each of {pairs.rows:,} pairs."]
    if not fitted:
        sentences.append("There are too few edges to fit a model, so they are ranked by common neighbours and degrees.")
    elif not assessment["scores"]:
        sentences.append("There are too few edges to measure how good the scores are.")
    else:
        ((baseline, other),) = assessment["baseline"].items()
        if not assessment["beats_baseline"]:
            sentences.append("The scores are at chance: nothing in the graph tells its edges from random pairs.")
        sentences.append(
            f"Expect a ROC AUC of {Estimate.from_json(assessment['scores']['roc_auc']).text()} for real links against "
            f"random pairs, where {_BASELINE_NAMES[baseline]} has {other['roc_auc']['value']:.3f}."
        )
        if assessment["beats_baseline"]:
            sentences.append(
                f"They rest most on {' and on '.join(each['name'] for each in assessment['importance'][:2])}."
            )
    if fitted and fitted["dropped"]:
        sentences.append(f"Left out, since they added nothing: {', '.join(fitted['dropped'])}.")
    if len(scored) > 1:
        sentences.append(f"The pairs' times needed {len(scored)} models, and these figures are for the latest.")
    if fallbacks:
        cause = f"an id{' or a type' * pairs.has_types} that the graph lacks"
        cause += ", or too few edges before their time" * (scored[-1].cutoff is not None)
        have, are = ("has", "is") if fallbacks == 1 else ("have", "are")
        sentences.append(f"{fallbacks:,} of the pairs {have} {cause}, and {are} marked `{FALLBACK}`.")
    return " ".join(sentences)
