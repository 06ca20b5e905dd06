"""Warnings and errors about input that is valid, but probably not what the user meant."""

import json
import re
from collections.abc import Iterator, Mapping

from graphops.errors import InputError
from graphops.io.cells import spelled_alike
from graphops.io.ids import SPACE_SEPARATOR
from graphops.io.labels import LabelSummary, Target
from graphops.io.settings import GraphSource
from graphops.partition.tally import Tally

_NULL_WORDS = ("\\N", "NULL", "null", "NaN", "nan", "None", "NA", "N/A", "<NA>")
_PLACEHOLDER = re.compile(
    r"(?i)-1|-9+|0{8}[0-]{24,28}|\s*|\\N|null|nan|none|n/a|<na>|\(?(unknown|missing|undefined)\)?"
)
_MIN_HUB_DEGREE = 10  # the smallest degree that makes a suspicious id a hub; a judgement, as are its powers below

LATER_EDGES = (
    "the edges have times and the labels have none, so an edge from after a label may give it away. "
    "Set graph.as_of, or give each label its time in graph.labels"
)


def warnings_about_ids(edges: Tally, nodes: Tally) -> Iterator[str]:
    """Warn if only one of the edge and node tables has non-integer ids, which a stray row of totals can cause.

    This concerns text files. Typed tables whose ids disagree are refused elsewhere.
    """
    if edges.rows and nodes.rows and bool(edges.not_integer) != bool(nodes.not_integer):
        yield (
            f"{edges.not_integer or nodes.not_integer}, while the other table has only integers. "
            "All ids are read as strings; remove that row if it does not belong"
        )


def refuse_null_words(edges: Tally, hub_degrees: Mapping[str, int]) -> None:
    """Refuse a word such as NULL that seems to mark missing ids, since as a node it would join unrelated nodes."""
    for word in _NULL_WORDS:
        # \N, the null marker of database dumps, is refused even at a low degree if it is the first non-integer id.
        is_dump_null = (edges.not_integer or "").endswith(f" {word!r}") and word == _NULL_WORDS[0]
        is_hub = hub_degrees.get(word, 0) > max((each for hub, each in hub_degrees.items() if hub != word), default=0)
        if is_dump_null or (is_hub and hub_degrees[word] >= _MIN_HUB_DEGREE):
            raise InputError(
                f"graph.edges: {word} would be read as a node. Set graph.text.null_id to '{word}' if it means a "
                "missing id, or else to ''"
            )


def check_for_placeholder(hub_degrees: Mapping[str, int], nodes: int, source: GraphSource) -> Iterator[str]:
    """Refuse a hub whose id is a common placeholder for a missing one, and warn of any other that links most nodes.

    `hub_degrees` holds the largest hubs, in descending order of degree.
    """
    # The second largest degree, or 0 if there are fewer than two hubs.
    second_degree = [*hub_degrees.values(), 0, 0][1]
    for hub, degree in hub_degrees.items():
        name = hub.partition(SPACE_SEPARATOR)[2] if source.id_spaces else hub
        advice = f"Set graph.placeholder_ids to [{json.dumps(name)}] to drop its edges, or to [] if it is a real node"
        # The largest hub is suspected from a lower degree than the others.
        is_prominent = degree >= (_MIN_HUB_DEGREE if degree > second_degree else _MIN_HUB_DEGREE**2)
        is_declared_real = source.text.null_id is not None and name in _NULL_WORDS
        if is_prominent and _PLACEHOLDER.fullmatch(name) and not is_declared_real:
            raise InputError(
                f"graph.edges: the id {name!r} has {degree:,} edges, and looks like a placeholder for a missing id. "
                f"It would join nodes that have nothing in common. {advice}"
            )
        if degree > max(nodes / 2, _MIN_HUB_DEGREE * second_degree, _MIN_HUB_DEGREE**3):
            yield f"the id {name!r} is linked to {degree / nodes:.0%} of the nodes, as a placeholder is. {advice}"


def warnings_about_labels(target: Target, source: GraphSource, summary: LabelSummary) -> Iterator[str]:
    """Yield warnings about labels that were skipped, or whose classes look unintended."""
    if summary["partial"]:
        yield f"{summary['partial']:,} nodes count as unlabelled, as only some of their labels are filled"
    if source.unlabelled is None and (skipped := target.describe_skipped(summary)):
        yield skipped
    words = () if target.numeric else target.classes
    if target.kind == "classes" and (joined := next((word for word in words if "|" in word), None)):
        yield f"the label {joined!r} counts as one class. If it is several, set graph.label_kind to multilabel"
    if alike := spelled_alike(words):
        yield f"the labels {alike[0]!a} and {alike[1]!a} count as two classes. If they are one, spell them alike"
