"""Bringing a `metrics.json` of an earlier release up to date as it is loaded. The file itself is never rewritten."""

from typing import Any, cast

from graphops.scoring.titles import current_key
from graphops_workflows.results.document import Document, QuestionCounts


def migrated(stored: dict[str, Any]) -> Document:
    """Return the stored results in today's form, so that no other code needs to know the earlier ones."""
    outputs = stored.get("outputs", {})
    if (predictions := outputs.get("predictions")) and predictions["scores"]:  # The first ones had no baselines.
        predictions.setdefault("headline", next(iter(predictions["scores"])))
        predictions.setdefault("baseline", {})
    for output in outputs.values():
        _rename_main_score(output)
    if "question" in stored:  # These results once had every key of a graph's, with made-up values.
        stored["graph"] = {key: stored["graph"][key] for key in QuestionCounts.__required_keys__}
        for result in stored["results"]:
            result.pop("theorem_3", None)
    return cast(Document, stored)


def _rename_main_score(output: dict[str, Any]) -> None:
    scores = output.get("scores", {})
    keys = {key: current_key(key, score) for key, score in scores.items()}
    tables = [scores, output.get("intervals", {}), *output.get("baseline", {}).values()]
    for table in [*tables, *output.get("baselines", {}).values()]:
        renamed = {keys.get(key, key): value for key, value in table.items()}
        table.clear()
        table.update(renamed)
    if "headline" in output:
        output["headline"] = keys.get(output["headline"], output["headline"])
