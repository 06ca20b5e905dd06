"""Keeping the labels and edges that outside vectors were trained on out of every score.

Outside vectors are embeddings that the user made elsewhere, and their exposure is what they saw in training. A score on
those labels or edges would measure memorisation.
"""

from collections.abc import Mapping
from dataclasses import replace

from graphops.embedding.inputs import Stored
from graphops.errors import InputError
from graphops.graph import TRAIN
from graphops.outputs.predictions import Predictions
from graphops.partition.stored import StoredGraph
from graphops.predict.memorisation import Memorisation, find_memorisation
from graphops.runtime.units import Plan
from graphops.runtime.workspace import Workspace
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.trained_on import SPLIT_NAMES, Exposure, seen_splits


def settle_exposure(
    job: ResolvedJob, workspace: Workspace, graph: StoredGraph, outside: Mapping[str, Stored]
) -> Plan[ResolvedJob]:
    """Return the job with what each outside candidate has seen, also where its `trained_on` does not say.

    Unless stated otherwise, vectors may have seen the split's training labels. Where there are no other labels or
    edges to score them on, they are tested for memorisation, and the run stops if they show it.
    """
    scores_labels = bool(graph.target) and Predictions.purpose in job.purposes
    holds_out_edges = any(metric.holds_out_edges for metric in job.metrics)
    settled = {}
    for name, stated in job.exposure.items():
        evidence = Memorisation(labels=None, edges=None)
        of_labels = scores_labels and stated.splits is None
        of_edges = holds_out_edges and stated.edges_before is None
        if of_labels or of_edges:
            stored = outside[name]
            evidence = yield from find_memorisation(
                workspace, graph, stored.key, stored.matrix, of_labels=of_labels, of_edges=of_edges
            )
        if evidence["edges"]:
            raise InputError(
                f"the vectors of {name!r} seem to have been trained on the edges that would be held out to test them: "
                f"{evidence['edges']}. Set the candidate's trained_on.edges_until to the time of the last edge that it "
                "saw, to `all` if it saw them all, or to `none`"
            )
        has_other_labels = graph.has_labels_outside((TRAIN,))
        if evidence["labels"] and not has_other_labels:
            raise InputError(
                f"the vectors of {name!r} seem to have been trained on the labels that would test them: "
                f"{evidence['labels']}. Give graph.columns.split, with some labels that it did not see, and name those "
                "that it saw in the candidate's trained_on.labels. If it saw none, set trained_on.labels to `none`"
            )
        if stated.splits and scores_labels and not graph.has_labels_outside(stated.splits):
            raise InputError(f"{name!r} was trained on every label, by its trained_on.labels, so none is left to score")
        if of_labels and has_other_labels:
            stated = replace(stated, splits=(TRAIN,), is_only_suspected=not evidence["labels"])
        settled[name] = stated
    return replace(job, exposure=settled)


def describe_exposure(exposure: Mapping[str, Exposure]) -> list[str]:
    """Return sentences that say which labels and edges were not scored, and on whose account."""
    lines = []
    if names := [name for name, seen in exposure.items() if seen.splits]:
        splits = " and ".join(SPLIT_NAMES[code] for code in seen_splits(exposure.values()))
        lines.append(f"No candidate is scored on the {splits} labels, which {' or '.join(names)} may have seen.")
    if names := [name for name, seen in exposure.items() if seen.has_edge_cutoff]:
        lines.append(f"The held-out edges are later than all that {' or '.join(names)} saw.")
    return lines
