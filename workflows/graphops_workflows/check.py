"""`graphops check`: whether a run has finished, and whether it is as good as the earlier runs of its job."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice, takewhile
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import GraphopsError, InputError
from graphops.runtime.chain import BrokenChain
from graphops_workflows.nightly.history import History, Record, Verdict
from graphops_workflows.nightly.nodes import EarlierNights, NodeFindings, judge_nodes
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.nightly.thresholds import Thresholds
from graphops_workflows.nightly.updated_snapshot import UpdatedSnapshot
from graphops_workflows.nightly.verdict import judge, refusal_of_other_job
from graphops_workflows.progress import log
from graphops_workflows.report import Trend, render_report
from graphops_workflows.results.chain import whole_chain
from graphops_workflows.results.document import Document
from graphops_workflows.results.liveness import describe_state, run_state
from graphops_workflows.results.output import MONITORING, REPORT, OutputFolder

__all__ = ["Thresholds", "Verdict", "check"]

BASELINE_RUNS = 7  # a week of nights
_TREND_RUNS = 60  # the most runs in the report's charts; a judgement
_NO_NEW_DATA = "no new data arrived, since the update found no new file"


class Unrecorded(GraphopsError):
    """The run was judged, but storage failed before its `verdict` was in the history."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict


def check(
    out: str, history: str | None = None, thresholds: Thresholds | None = None, *, accept: bool = False
) -> Verdict:
    """Judges a run, and records it. A recorded run keeps its verdict until it is accepted.

    Args:
        out: The run's output folder.
        history: The folder of earlier runs to compare it with.
        thresholds: How much worse counts as a regression.
        accept: Makes this run the new baseline.

    Returns:
        The verdict, with each regression in words.

    Examples:
        >>> check("first", "history", Thresholds(min_effect=0.05)).status
        'fine'
    """
    if accept and not history:
        raise InputError("--accept needs --history")
    folder = OutputFolder(str(out))
    if (results := folder.results()) is None or folder.is_unfinished():
        state = run_state(folder)
        if not (state and state["is_running"]) and (failure := folder.failure()):
            return Verdict(
                "bad_input" if failure["bad_input"] else "unfinished", f"no finished run: {failure['message']}"
            )
        return Verdict("unfinished", describe_state(folder, state), run=state)
    if missing := folder.missing_files(results):
        return Verdict("unfinished", f"{missing[0]} is missing or incomplete in {folder.root}; run the job again")
    try:
        chain = whole_chain(folder, results)
    except BrokenChain as error:
        return Verdict("unfinished", str(error))
    has_no_new_data = "update" in results and results["update"].get("new_files") == 0
    if not history:
        summary = "the run finished; give --history to compare it with earlier runs"
        return Verdict("fine", summary, changes=[_NO_NEW_DATA] if has_no_new_data else [])

    store = History(str(history))
    run = Record.of(results)
    snapshot: Snapshot | None = None
    if run.monitoring and chain:
        snapshot = UpdatedSnapshot(chain.runs[0] / MONITORING, run.monitoring, run.date, chain)
    elif run.monitoring:
        snapshot = Snapshot(folder.root / MONITORING, run.monitoring, run.date)
    if (record := store.stored(run)) is None:
        record, suspects = _judged(store, run, snapshot, thresholds or Thresholds())
        if has_no_new_data:
            record = _noting_no_new_data(store, record)
        assert record.verdict
        if record.verdict.status == "incomparable" and not accept:
            return record.verdict
        _write_suspects(folder, suspects)
        try:
            store.add(record)
            if record.verdict.status == "fine" and snapshot:
                store.keep_snapshot(record, snapshot)
                store.prune_snapshots(record)
        except OSError as error:
            raise Unrecorded(record.verdict, f"the history cannot be written: {error}") from error
    if accept and not store.is_accepted(record):
        if snapshot:
            store.keep_snapshot(record, snapshot)
        store.accept(record)
    verdict = _standing(store, record)
    trend = [(old, _standing(store, old).status) for old in [*islice(store.before(run), _TREND_RUNS)][::-1]]
    _update_report(folder, results, verdict, [*trend, (record, verdict.status)])
    return verdict


def _judged(
    store: History, run: Record, snapshot: Snapshot | None, thresholds: Thresholds
) -> tuple[Record, pa.Table | None]:
    """Return the run with its verdict, and the table of its suspect nodes if it has any."""
    baseline = _baseline(store, run)
    nearest = baseline[0] if baseline else store.next_after(run)
    if nearest and (refusal := refusal_of_other_job(run, nearest)):
        return replace(run, verdict=refusal), None
    good_runs = (old for old in store.since_accepted(run) if _standing(store, old).status == "fine")
    nodes = NodeFindings()
    if snapshot:
        kept = store.snapshots_before(run)
        # A night that is checked late may follow only the first night's snapshot, which is too old to be `last`.
        last = kept.pop() if kept and kept[-1].date in {old.date for old in baseline} else None
        past = EarlierNights(last, kept[0] if kept else None, _usual_shortfalls(store, baseline))
        nodes = judge_nodes(snapshot, past, thresholds)
    verdict = judge(run, baseline, thresholds, [*islice(good_runs, BASELINE_RUNS)], nodes)
    record = replace(
        run, verdict=verdict, node_figures=nodes.figures, shortfalls=nodes.shortfalls, changes=nodes.changes
    )
    return record, nodes.suspects


def _noting_no_new_data(store: History, record: Record) -> Record:
    """Add a note to the verdict that no new data arrived, and for how many nights running that has been so."""

    def has_note(old: Record) -> bool:
        return old.verdict is not None and any(line.startswith(_NO_NEW_DATA) for line in old.verdict.changes)

    assert record.verdict
    nights = len({record.date, *(old.date for old in takewhile(has_note, store.before(record)))})
    note = f"{_NO_NEW_DATA} ({nights} nights running)" if nights > 1 else _NO_NEW_DATA
    return replace(record, verdict=replace(record.verdict, changes=[note, *record.verdict.changes]))


def _usual_shortfalls(store: History, baseline: list[Record]) -> dict[str, float]:
    """Return the median over the baseline of how far each segment fell short in each test of single nodes.

    Accepting a new model accepts one change of space, and not one every night. So an accepted run's changes count
    as usual only if the run before it had to be accepted too.
    """
    values = defaultdict(list)
    for old in baseline:
        previous = next(store.before(old), None)
        is_single_change = store.is_accepted(old) and not (previous and store.is_accepted(previous))
        for name, value in (old.shortfalls | ({} if is_single_change else old.changes)).items():
            values[name].append(value)
    return {name: median(each) for name, each in values.items()}


def _standing(store: History, record: Record) -> Verdict:
    """Return the verdict that stands for a recorded run: its own, unless the run has been accepted since."""
    verdict = record.verdict
    assert verdict
    if not store.is_accepted(record):
        return verdict
    return replace(
        verdict,
        status="fine",
        summary="accepted as the new baseline",
        regressions=[],
        changes=verdict.regressions + verdict.changes,
        segments=[segment | {"regressed": False} for segment in verdict.segments],
        figures=[],
    )


def _baseline(store: History, run: Record) -> list[Record]:
    """Return the latest good runs before this one, going back no further than the last accepted run."""
    good: list[Record] = []
    for old in store.before(run):
        if _standing(store, old).status == "fine":
            good.append(old)
        if store.is_accepted(old) or len(good) == BASELINE_RUNS:
            break
    return good


def _write_suspects(folder: OutputFolder, suspects: pa.Table | None) -> None:
    if suspects is None:
        return
    sink = pa.BufferOutputStream()
    pq.write_table(suspects, sink)
    try:
        folder.write_suspects(sink.getvalue().to_pybytes())
    except OSError as error:  # The verdict stands without them.
        log.warning("could not write the suspect nodes: %s", error)


def _update_report(folder: OutputFolder, results: Document, verdict: Verdict, trend: Trend) -> None:
    report = render_report(results, verdict, trend)
    try:
        if (folder.root / REPORT).read() != report.encode(errors="replace"):
            folder.write_report(report)
    except OSError as error:  # the verdict stands without it
        log.warning("could not update the report: %s", error)
