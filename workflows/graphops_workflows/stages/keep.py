"""What is kept of the chosen results for later nights: their sketches, and the recommended one's recipe."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import xxhash

from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr
from graphops.embedding.model import arrays_to_keep, is_fitted_afresh
from graphops.metrics.base import ResultName
from graphops.outputs.parts import Part, is_staged
from graphops.outputs.summary import Picture, Sketch, picture, sketch
from graphops.run.units import Plan, Unit, run_unit, run_units
from graphops.sampling.anchors import Anchors
from graphops.sampling.plan import Context
from graphops.store.bundle import BundleWriter
from graphops.store.location import Location
from graphops.store.model import pack
from graphops_workflows.stages.variants import GraphVariant, Results


class Packed(Part):
    arrays: list[str]
    picture: Picture


class Artifacts(NamedTuple):
    sketches: dict[str, Sketch]
    packed: Packed


def keep(
    whole: GraphVariant, results: Results, names: Collection[ResultName], chosen: ResultName, staging: Location
) -> Plan[Artifacts]:
    context = whole.context

    def holds(name: ResultName) -> int:
        return 16 * context.samples.size(Anchors.name) * results[name].read_width

    def folder(name: ResultName) -> Location:
        return context.workspace.folder("keep", results[name], name, staging)

    sketching = (
        Unit(
            folder(name) / "sketch.json",
            partial(_sketch, context, whole.exprs[name], results[name]),
            on_actor=True,
            holds=holds(name),
        )
        for name in names
    )
    sketches = yield from run_units(sketching)
    packing = Unit(
        folder(chosen) / "recipe.json",
        partial(_pack, context, whole.exprs[chosen], results[chosen], staging),
        on_actor=True,
        holds=holds(chosen),
        intact=partial(is_staged, staging=staging),
    )
    packed = yield from run_unit(packing)
    return Artifacts({str(name): receipt.info for name, receipt in zip(names, sketches, strict=True)}, packed.info)


def _sketch(context: Context, expr: Expr, result: Embedded, writer: BundleWriter) -> Sketch:
    keys = context.samples.known(Anchors.name)["keys"]
    return sketch(keys, result.rows(Anchors.name), afresh=is_fitted_afresh(context, expr, result))


def _pack(context: Context, expr: Expr, result: Embedded, staging: Location, writer: BundleWriter) -> Packed:
    arrays = arrays_to_keep(context, expr, result)
    data, name = pack(arrays), f"{writer.attempt}.npz"
    (staging / name).write(data)
    labels = context.samples.known(Anchors.name).get("labels")
    return Packed(
        name=name,
        size=len(data),
        checksum=xxhash.xxh3_64_hexdigest(data),
        arrays=list(arrays),
        picture=picture(result.rows(Anchors.name), labels, context.graph.target),
    )
