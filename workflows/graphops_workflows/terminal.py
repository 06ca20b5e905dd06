"""What `run` and `plan` print."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from graphops.embedding.theory import theorem_status
from graphops.io.store import read_checked
from graphops.partition.plan import default_shards, partition_folder
from graphops_workflows.output import OutputFolder
from graphops_workflows.preflight import Prepared
from graphops_workflows.ranking import in_ranked_order
from graphops_workflows.sizing import format_bytes

_COLUMNS = ("gain", "rho", "reconstruction_auc", "link_auc", "accuracy", "model_accuracy", "nmi", "modularity")


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def ranked_table(results: dict[str, Any]) -> str:
    def cell(found: dict[str, Any] | None) -> str:
        return "-" if not found or found["value"] is None else f"{found['value']: .4f} ±{found['stderr']:.4f}"

    ordered = in_ranked_order(results)
    columns = [name for name in _COLUMNS if any(name in result["metrics"] for result in ordered)]
    rows = [
        [r["candidate"], str(r["layers"]), str(r["width"]), *(cell(r["metrics"].get(c)) for c in columns)]
        for r in ordered
    ]
    lines = [*_table([["candidate", "layers", "width", *(f" {name}" for name in columns)], *rows]), ""]
    lines += ["± is one standard error.", *(ranking["statement"] for ranking in results["ranking"].values())]
    reasons = {
        f"{name}: {r['metrics'][name]['reason']}": None
        for r in ordered
        for name in columns
        if "reason" in r["metrics"].get(name, {})
    }
    reasons |= {f"{r['candidate']}: {r['sparsify']['note']}": None for r in ordered if "note" in r.get("sparsify", {})}
    return "\n".join([*lines, *reasons])


def describe_plan(prepared: Prepared, folder: OutputFolder) -> Iterator[str]:
    inputs, size = prepared.inputs, prepared.expected_size()
    needs = prepared.needs(size)
    yield from prepared.notes
    types = dict.fromkeys(str(kind) for table in inputs.tables for kind in table.id_types)
    yield f"ids: {', '.join(types) or 'integers if every id is a plain integer, otherwise strings'}"
    nodes = f"{size.nodes:,} nodes" if inputs.nodes else f"perhaps {size.nodes:,} nodes (a guess, with no node table)"
    yield f"size: {nodes}, {inputs.edges.rows if inputs.edges else 0:,} edge rows, {size.feature_width:,} features"
    yield f"metrics: {', '.join(prepared.metrics)}"
    yield ""
    rows = [
        [
            r.candidate.name,
            ", ".join(map(str, r.candidate.depths)),
            str(r.result_width(r.candidate.depths[-1])),
            theorem_status(r, size, degrees_known=False),
        ]
        for r in prepared.resolve(size)
    ]
    yield from _table([["candidate", "layers", "width", "Theorem 3"], *rows])
    yield ""
    layout = read_checked(partition_folder(folder.scratch, inputs) / "manifest.json") or {}
    shards = layout.get("shards") or prepared.job.resources.shards or default_shards(inputs, prepared.outside.values())
    device = prepared.job.resources.device
    yield f"shards: {shards}; actors: {prepared.actors} on {device}; slabs of {needs.slab_width} columns"
    yield f"memory: {format_bytes(needs.actor_memory)} for each actor, {format_bytes(needs.total_memory)} in all"
    yield f"disk: {format_bytes(needs.scratch_disk)} of scratch and {format_bytes(needs.output_disk)} of output"
    yield f"already done: {_already_done(prepared, folder)}"


def _already_done(prepared: Prepared, folder: OutputFolder) -> str:
    if prepared.finished_in(folder):
        return f"everything; {folder.root} holds the results"
    current = partition_folder(folder.scratch, prepared.inputs).name
    receipts = [name for name in folder.scratch.files() if re.fullmatch(r"[^/]+/(?!manifest)[^.]+\.json", name)]
    if not (partitioned := sum(name.startswith(current) for name in receipts)):
        return "nothing"
    later = Counter(name.split("-")[0] for name in receipts if not name.startswith("partition"))
    listed = ", ".join(f"{count} {stage}" for stage, count in sorted(later.items()))
    return f"{partitioned} partition units" + f"; also {listed}, reused where the settings still match" * bool(later)
