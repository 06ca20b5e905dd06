"""Embedding the chosen results in full, and writing them and the outputs that are made from them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from graphops.metrics.base import ResultName
from graphops.outputs.base import Output, Written
from graphops.outputs.vectors import save
from graphops.run.units import Plan, side_by_side
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import ALL_ROWS
from graphops.store.location import Location
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.stages.variants import GraphVariant, Results


class Choice(NamedTuple):
    recommended: ResultName
    saved: Collection[ResultName]
    outputs: Mapping[Output, ResultName]


class Staged(NamedTuple):
    parts: dict[str, list[Location]]  # by their folder in the output
    outputs: dict[Output, Written]
    results: Results  # those that have their anchors' rows


def write_results(
    prepared: ResolvedJob, whole: GraphVariant, scored: Results, choice: Choice, staging: Location
) -> Plan[Staged]:
    context, wanted = whole.context, dict.fromkeys([*choice.saved, *choice.outputs.values()])
    full = {**scored, **(yield from whole.embed(wanted, [ALL_ROWS, Anchors.name]))}
    written = yield from side_by_side(
        output.write(context, full[name], staging, prepared.similarity) for output, name in choice.outputs.items()
    )
    vectors = yield from side_by_side(
        save(context, name, full[name], staging, prepared.similarity) for name in choice.saved
    )
    outputs = dict(zip(choice.outputs, written, strict=True))
    parts = {f"embeddings/{name}": some for name, some in zip(choice.saved, vectors, strict=True)}
    return Staged(parts | {output.folder: found.parts for output, found in outputs.items()}, outputs, full)
