"""The text that `ask`, `run`, `apply` and `plan` print."""

import re
from collections import Counter
from collections.abc import Iterator

from graphops.metrics import score_info
from graphops.pairs.table import PAIRS
from graphops.runtime.units import format_bytes
from graphops.scoring.estimate import Estimate, EstimateJson
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.lifecycle import finished_in
from graphops_workflows.procedures import procedure_for
from graphops_workflows.results.document import Document, name_of
from graphops_workflows.results.output import OutputFolder
from graphops_workflows.results.ranking import in_ranked_order, notes_on, scores_in, titles_in
from graphops_workflows.results.sentences import (
    decision_summary,
    entities_of,
    main_features,
    prediction_summary,
    score_table,
    shortfall,
)
from graphops_workflows.stages.needs import Needs
from graphops_workflows.stages.preview import aligned, describe_text


def _cell(score: EstimateJson | None) -> str:
    return "-" if not score or score["value"] is None else Estimate.from_json(score).text(4)


def _shown_scores(document: Document) -> list[str]:
    """Return the keys of the scores that the terminal shows, with the one that chose the recommendation first."""
    shown = [score.name for score in scores_in(document) if "terminal" in score.shown]
    deciding = recommended["by"] if (recommended := document.get("recommended")) else None
    return sorted(shown, key=lambda name: name != deciding)


def table_rows(document: Document) -> list[list[str]]:
    """Return the cells of the table of scores, starting with its header. For a question, the rows are its baselines."""
    if "question" in document:
        (output,) = document["outputs"].values()
        return score_table(output)
    keys = _shown_scores(document)
    titles = titles_in(document)
    rows = [["Candidate", "Layers", "Width", *(titles[key] for key in keys)]]
    for result in in_ranked_order(document):
        cells = [_cell(result["metrics"].get(key)) for key in keys]
        rows.append([result["candidate"], str(result["layers"]), str(result["width"]), *cells])
    return rows


def answer(document: Document) -> list[str]:
    """Return the paragraphs that say what a run found, how good that is, and what else it wrote."""
    outputs = document.get("outputs", {})
    if question := document.get("question"):
        (output,) = outputs.values()
        warning = shortfall(output)
        lines = [
            warning,
            question["sentence"],
            prediction_summary(output, question["of"]),
            output["statement"].removeprefix(warning or "").strip(),
            *decision_summary(output),
            main_features(output),
            *(f"Dropped {name} to prevent leakage: {why}." for name, why in question["left_out"].items()),
        ]
    else:
        recommended = document.get("recommended")
        if PAIRS in outputs and recommended and recommended["candidate"] == score_info(recommended["by"]).control:
            recommended = None  # The job asked only for the scores of pairs, and has no embedding to speak of.
        subject = "The job also ranked embeddings, which the pairs' scores do not use. " if PAIRS in outputs else ""
        lines = [subject + recommended["statement"], " ".join(recommended["controls"])] if recommended else []
        for folder, output in outputs.items():
            said = [output["statement"], prediction_summary(output, entities_of(document)), *decision_summary(output)]
            if folder == PAIRS:  # The scores of the pairs are the answer, and the ranking of embeddings is an aside.
                lines = [*said, *lines]
            else:
                lines += said
    return [line for line in lines if line]


def table_notes(document: Document) -> list[str]:
    """Return the notes below the table of scores. Another score gets one only if it favours another result."""
    lines = ["± is half of the 95% interval."]
    if "question" in document:
        return lines if table_rows(document) else []
    recommended = document.get("recommended")
    for score, ranking in document["ranking"].items():
        if not recommended or (score != recommended["by"] and name_of(ranking["order"][0]) != name_of(recommended)):
            lines.append(ranking["statement"])
    return lines + notes_on(document, _shown_scores(document))


def ranked_table(document: Document) -> str:
    """Return the answer followed by the table of scores, as `--verbose` prints them."""
    rows = table_rows(document)
    return "\n".join([*answer(document), "", *(aligned(rows) if rows else ()), "", *table_notes(document)]).strip("\n")


def describe_plan(prepared: Prepared, folder: OutputFolder, key: str | None = None) -> Iterator[str]:
    """Yield the lines of `graphops plan`: what the job reads, what it needs, and what is already done.

    `key` is as in `finished_in`.
    """
    yield from prepared.notes
    needs = yield from procedure_for(prepared).describe(prepared, folder)
    yield from describe_text(prepared)
    yield from describe_needs(needs)
    yield f"already done: {_already_done(prepared, folder, key)}"


def describe_needs(needs: Needs) -> Iterator[str]:
    """Yield the plan's lines on memory and disk."""
    yield f"memory: {format_bytes(needs.actor_memory)} for each actor, {format_bytes(needs.total_memory)} in all"
    yield f"  that is {needs.memory.describe()}"
    yield f"disk: {format_bytes(needs.scratch_disk)} of scratch and {format_bytes(needs.output_disk)} of output"


def _already_done(prepared: Prepared, folder: OutputFolder, key: str | None) -> str:
    if finished_in(prepared, folder, key):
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
