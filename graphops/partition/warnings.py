"""Input that is valid as it stands, but probably not what its owner meant."""

import re
from collections.abc import Iterator, Mapping

from graphops.io.cells import spelled_alike
from graphops.io.labels import LabelSummary, Target
from graphops.partition.tally import Tally

_NULLS = ("\\N", "NULL", "null", "NaN", "nan", "None", "NA", "N/A", "<NA>")
_UNKNOWNS = ("unknown", "unlabelled", "unlabeled", "?", "-")
_MANY_CLASSES = 20

LATER_EDGES = (
    "the edges have times and the labels have none, so an edge from after a label may give it away. "
    "Set graph.as_of, or give each label its time in graph.labels"
)


def warnings_about_ids(edges: Tally, nodes: Tally) -> Iterator[str]:
    """Typed tables that disagree are refused. Text has no types, and a stray row such as a total looks like this."""
    if edges.rows and nodes.rows and bool(edges.not_integer) != bool(nodes.not_integer):
        yield (
            f"{edges.not_integer or nodes.not_integer}, while the other table has only integers. "
            "All ids are read as strings; remove that row if it does not belong"
        )


def warnings_about_nulls(edges: Tally, hub_degrees: Mapping[str, int]) -> Iterator[str]:
    """A missing end point that was written as a word joins nodes that have nothing in common."""
    for word in _NULLS:
        if hub_degrees.get(word, 0) > 1 or (word == _NULLS[0] and (edges.not_integer or "").endswith(f" {word!r}")):
            yield f"graph.edges: {word} is read as a node. If it means a missing id, set graph.text.null_id to '{word}'"


def warnings_about_labels(target: Target, summary: LabelSummary) -> Iterator[str]:
    if summary["partial"]:
        yield f"{summary['partial']:,} nodes count as unlabelled, as only some of their labels are filled"
    if not target.classes:
        return
    if target.numeric and target.kind == "classes" and target.columns > _MANY_CLASSES:
        has_gaps = target.classes[-1] - target.classes[0] >= 1.25 * target.columns or target.classes[0] > 1
        if has_gaps or summary["rows"] < 10 * target.columns:
            yield (
                f"the label's {target.columns:,} whole numbers in {summary['rows']:,} rows are read as classes, but "
                "look like a quantity. Set graph.label_kind to real if they are one"
            )
    words = () if target.numeric else [each for each in target.classes if not re.fullmatch(r"-?[\d.]+", each)]
    for word in words:
        if word in _NULLS or word.casefold() in _UNKNOWNS or (len(words) == 1 and target.columns > 2):
            yield f"the label {word!r} counts as a class. If it means unknown, set graph.unlabelled to {word!r}"
    if target.kind == "classes" and (joined := next((word for word in words if "|" in word), None)):
        yield f"the label {joined!r} counts as one class. If it is several, set graph.label_kind to multilabel"
    if target.kind == "classes" and target.classes[0] == -1 and target.classes != (-1, 1):
        yield "the label -1 counts as a class. If it means unknown, set graph.unlabelled to -1"
    if not target.numeric and (alike := spelled_alike(target.classes)):
        yield f"the labels {alike[0]!a} and {alike[1]!a} count as two classes. If they are one, spell them alike"
