"""What `run` and `plan` print."""

import re
from collections import Counter
from collections.abc import Iterator

from graphops.runtime.units import format_bytes
from graphops.scoring.estimate import Estimate, EstimateJson
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.lifecycle import finished_in
from graphops_workflows.procedures import procedure_for
from graphops_workflows.results.answers import shortfall
from graphops_workflows.results.document import Document, name_of
from graphops_workflows.results.output import OutputFolder
from graphops_workflows.results.ranking import in_ranked_order, notes_on, scores_in
from graphops_workflows.stages.preview import aligned, describe_text


def _cell(found: EstimateJson | None) -> str:
    return "-" if not found or found["value"] is None else Estimate.from_json(found).text(4)


def _columns(document: Document) -> list[str]:
    """The deciding score comes first."""
    shown = [score.name for score in scores_in(document) if "terminal" in score.shown]
    deciding = recommended["by"] if (recommended := document.get("recommended")) else None
    return sorted(shown, key=lambda name: name != deciding)


def _heading(document: Document, score: str) -> str:
    """With the measure that it stands for on these labels, such as R²."""
    found = (result["metrics"][score].get("measure") for result in document["results"] if score in result["metrics"])
    measure = next((name for name in found if name), score)
    return score if measure == score else f"{score} ({measure})"


def table_rows(document: Document) -> list[list[str]]:
    columns = _columns(document)
    rows = [["candidate", "layers", "width", *(_heading(document, name) for name in columns)]]
    for result in in_ranked_order(document):
        cells = [_cell(result["metrics"].get(name)) for name in columns]
        rows.append([result["candidate"], str(result["layers"]), str(result["width"]), *cells])
    return rows


def answer(document: Document) -> list[str]:
    """What to use, how good it is beside knowing nothing, and what else was written."""
    if "question" in document:
        return _answer_to_questions(document)
    recommended = document.get("recommended")
    lines = [recommended["statement"], " ".join(recommended["controls"])] if recommended else []
    return [*filter(None, lines), *(output["statement"] for output in document.get("outputs", {}).values())]


def _answer_to_questions(document: Document) -> list[str]:
    (output,) = document["outputs"].values()
    first, question = shortfall(output), document["question"]
    lines = [first, question["sentence"], output["statement"].removeprefix(first or "").strip()]
    if top := output.get("top_tenth"):
        lines.append(
            f"The likeliest tenth catches {top['recall']:.0%} of the yeses. "
            f"{top['precision']:.0%} of it is a yes, against {top['base_rate']:.0%} of all."
        )
    if reasons := [each["name"] for each in output.get("importance", ())[:3]]:
        lines.append(f"It rests most on: {'; '.join(reasons)}.")
    return [*filter(None, lines), *(f"Left out {name}: {why}." for name, why in question["left_out"].items())]


def table_notes(document: Document) -> list[str]:
    """The other scores get a line only where they would lead to another result."""
    recommended, lines = document.get("recommended"), ["± is half of the 95% interval."]
    for score, ranking in document["ranking"].items():
        if not recommended or (score != recommended["by"] and name_of(ranking["order"][0]) != name_of(recommended)):
            lines.append(ranking["statement"])
    return lines + notes_on(document, _columns(document))


def ranked_table(document: Document) -> str:
    return "\n".join([*answer(document), "", *aligned(table_rows(document)), "", *table_notes(document)]).strip("\n")


def describe_plan(prepared: Prepared, folder: OutputFolder) -> Iterator[str]:
    yield from prepared.notes
    needs = yield from procedure_for(prepared).describe(prepared, folder)
    yield from describe_text(prepared)
    yield f"memory: {format_bytes(needs.actor_memory)} for each actor, {format_bytes(needs.total_memory)} in all"
    yield f"  that is {needs.memory.describe()}"
    yield f"disk: {format_bytes(needs.scratch_disk)} of scratch and {format_bytes(needs.output_disk)} of output"
    yield f"already done: {_already_done(prepared, folder)}"


def _already_done(prepared: Prepared, folder: OutputFolder) -> str:
    if finished_in(prepared, folder):
        return f"everything; {folder.root} holds the results"
    current = prepared.partition_folder(folder.scratch).name
    receipts = [name for name in folder.scratch.files() if re.fullmatch(r"[^/]+/(?!manifest)[^.]+\.json", name)]
    if not (partitioned := sum(name.startswith(current) for name in receipts)):
        return "nothing"
    later = Counter(name.split("-")[0] for name in receipts if not name.startswith(("partition", current)))
    listed = ", ".join(f"{count} {stage}" for stage, count in sorted(later.items()))
    return (
        f"{partitioned} {current.split('-')[0]} units"
        + f"; also {listed}, reused where the settings still match" * bool(later)
    )
