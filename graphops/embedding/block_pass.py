"""Propagation for graphs that are too large for one worker to hold a slab (a few columns) of all nodes.

The nodes are cut into ranges, and the edges into blocks by the ranges of their two ends. Each unit of work computes one
layer of one slab for one range, and passes it to the next layer through files.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass
from graphops.graph import blocks
from graphops.io.location import Location
from graphops.matrix.residency import Parts, release_unit
from graphops.matrix.tiled import Corner, add_tiles
from graphops.partition.blocks import Blocks
from graphops.propagate.layout import LANES, RANGE_OVERHEAD_BYTES, range_memory
from graphops.propagate.operator import Operator
from graphops.propagate.slabs import Float16RangeError, padded, shift_before_layer, value_bytes
from graphops.runtime.bundle import Bundle, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, side_by_side, units_for
from graphops.sampling.base import ALL_ROWS

if TYPE_CHECKING:
    from graphops.propagate.layers import Slab
    from graphops.propagate.ranges import StoredSlab


def in_blocks(columns: ColumnPass, cut: Blocks, width: int, folder: Location) -> Plan[Parts]:
    """Run a column pass range by range, in slabs of `width` columns, and return the bundles of its output.

    Only `LANES` slabs are in progress at a time, so the intermediate layers are small and stay in the page cache.
    """
    coefficients, growth = yield from _coefficients(columns, cut, folder)
    slabs = [
        _SlabInBlocks(columns, cut, slab_columns, columns.precision, coefficients, growth, folder)
        for slab_columns in blocks(0, columns.start.width, width)
    ]

    def run_in_sequence(lane: Sequence[_SlabInBlocks]) -> Plan[Parts]:
        parts: Parts = ()
        for slab in lane:
            parts += yield from slab.run()
        return parts

    return sum((yield from side_by_side(run_in_sequence(slabs[lane::LANES]) for lane in range(LANES))), ())


def _coefficients(columns: ColumnPass, cut: Blocks, folder: Location) -> Plan[tuple[Parts, float]]:
    """Store the layer's coefficients for each range of nodes.

    Return their bundles, and log₂ of the largest factor by which one layer can grow a value.
    """
    if not isinstance(columns.operator, GraphOperator) or max(columns.groups) == columns.first:
        return (), 0.0
    count = len(cut.ranges)
    work = (partial(_add_coefficients, operator=columns.operator, nodes=cut.ranges.nodes(i)) for i in range(count))
    receipts = yield from run_units(units_for(folder, f"coefficients-of-{count}", work, expected=1.0))
    return refs(receipts), math.log2(max(receipt.info for receipt in receipts))


def _add_coefficients(writer: BundleWriter, operator: GraphOperator, nodes: slice) -> float:
    coefficients = operator.of_range(nodes)
    for name in ("own", "factor", "conjugate"):
        if (values := getattr(coefficients, name)) is not None:
            writer.add(name, values)
    return coefficients.growth


def _run_unless_out_of_range(writer: BundleWriter, work: Callable[[BundleWriter], float]) -> float | None:
    """Run `work`, or discard its output and return None if the values do not fit float16's range."""
    try:
        return work(writer)
    except Float16RangeError:
        writer.discard()
        return None


@dataclass(frozen=True)
class _SlabInBlocks:
    """The propagation of one slab of columns through all layers, with one unit for each layer and range.

    A unit that computes a layer returns the largest magnitude in it, from which the next layer's rescaling is chosen.
    Any unit returns None if float16 is not precise enough, and the slab is then redone in float32.
    """

    whole: ColumnPass  # the pass that this slab is a part of
    cut: Blocks  # the graph's edges, cut into blocks
    columns: slice
    precision: str
    coefficients: Parts  # the layer's coefficients, in one bundle for each range
    growth: float  # log₂ of the largest factor by which one layer can grow a value
    folder: Location

    @property
    def _name(self) -> str:
        return f"{self.precision}-columns-{self.columns.start}-{self.columns.stop}-in-{len(self.cut.ranges)}"

    @property
    def _width(self) -> int:
        return self.columns.stop - self.columns.start

    def run(self) -> Plan[Parts]:
        """Compute each layer from the previous one, write the requested rows, and free the previous layer."""
        parts: Parts = ()
        previous: Parts = ()
        exponent = 0  # the true values are the stored ones times 2^exponent
        shift = 0  # the next layer is divided by 2^shift, to keep it from overflowing
        for layer in range(self.whole.first, max(self.whole.groups) + 1):
            computed = yield from run_units(self._layer_units(layer, previous, shift))
            yield from self._release(layer - 1, previous)
            previous = refs(computed)
            exponent = exponent + shift
            written = []
            if layer in self.whole.groups and all(receipt.info is not None for receipt in computed):
                written = yield from run_units(self._output_units(layer, previous, exponent))
            parts += refs(written)
            if any(receipt.info is None for receipt in computed + written):
                yield from self._release(layer, previous + parts)
                return (yield from self._in_float32())
            largest = max(receipt.info or 0 for receipt in computed)
            shift = shift_before_layer(math.log2(largest), self.growth, self.precision) if largest else 0
        yield from self._release(max(self.whole.groups), previous)
        return parts

    def _in_float32(self) -> Plan[Parts]:
        """Redo the slab in float32, as two halves so that it needs no more memory."""
        parts: Parts = ()
        for half in blocks(self.columns.start, self.columns.stop, -(-self._width // 2)):
            parts += yield from replace(self, columns=half, precision="float32").run()
        return parts

    def _release(self, layer: int, parts: Parts) -> Plan[None]:
        size = sum(self._range_bytes(layer, number) for number in range(len(self.cut.ranges)))
        if parts:
            yield from run_unit(release_unit(self.folder / self._name / f"released-{layer}.json", parts, disk=size))

    def _range_bytes(self, layer: int, number: int) -> int:
        """Estimate the scratch bytes of one range of a layer, with the rows that it sends to other ranges."""
        sends = self.cut.sends_used_rows and layer < max(self.whole.groups)
        rows = self.cut.ranges.rows(number) + sends * self.whole.context.graph.edges.count // len(self.cut.ranges)
        return rows * padded(self._width) * value_bytes(self.precision)

    def _unit(self, receipt: Location, work: Callable[[BundleWriter], float], disk: int) -> Unit[float | None]:
        holds = RANGE_OVERHEAD_BYTES + range_memory(self.cut.ranges.size, self._width, self.precision)
        guarded = partial(_run_unless_out_of_range, work=work)
        return Unit(
            receipt, guarded, on_actor=True, holds=holds, advice="set more resources.ranges", disk=disk, expected=1.0
        )

    def _layer_units(self, layer: int, previous: Parts, shift: int) -> list[Unit[float | None]]:
        """Return one unit for each range. All layers share a folder, so a repair restarts from the input."""
        make = partial(self._add_range, previous=previous, shift=shift, is_last=layer == max(self.whole.groups))
        return [
            self._unit(
                self.folder / self._name / f"layer-{layer}-{i}.json",
                partial(make, number=i),
                self._range_bytes(layer, i),
            )
            for i in range(len(self.cut.ranges))
        ]

    def _output_units(self, layer: int, computed: Parts, exponent: int) -> list[Unit[float | None]]:
        """Return the units that copy the requested groups of rows from a finished layer to the output."""
        groups = self.whole.groups[layer]
        row_bytes = self._width * value_bytes(self.precision)
        name = f"{self._name}-layer-{layer}"
        slabs = partial(self._slab, computed, layer, exponent)
        units = []
        for i in range(len(self.cut.ranges)) if ALL_ROWS in groups else ():
            work = partial(self._add_all_rows, slabs=slabs, number=i)
            units.append(self._unit(self.folder / f"{name}-{i}.json", work, row_bytes * self.cut.ranges.rows(i)))
        if sampled := [group for group in groups if group != ALL_ROWS]:
            rows = sum(map(self.whole.context.samples.size, sampled))
            work = partial(self._add_sampled_rows, slabs=slabs, layer=layer, groups=sampled)
            units.append(self._unit(self.folder / f"{name}.json", work, row_bytes * rows))
        return units

    def _operator(self, number: int) -> Operator | None:
        if not (self.coefficients and isinstance(self.whole.operator, GraphOperator)):
            return None
        stored = Bundle(self.coefficients[number], cache=True)
        traits = self.whole.operator.propagation.aggregator.traits
        own = stored.array("own")
        factor = stored.array("factor")
        return Operator((), own, factor, 2**self.growth, traits.reduce, stored.optional("conjugate"))

    def _stored(self, parts: Parts) -> "StoredSlab":
        from graphops.propagate.ranges import StoredSlab

        return StoredSlab(self.cut, parts, padded(self._width), self.precision)

    def _add_range(self, writer: BundleWriter, number: int, previous: Parts, shift: int, is_last: bool) -> float:
        """Compute and store one range of a layer: from the `previous` layer, or else from the input."""
        from graphops.matrix.devices import require_device
        from graphops.propagate.ranges import add_range, first_layer, next_layer

        context = self.whole.context
        operator = self._operator(number)
        device = require_device(context.workspace.device)
        if previous:
            assert operator
            rows = next_layer(self._stored(previous), number, operator, 2.0**-shift, device)
        else:
            source = self.whole.start.open(context.graph, context.workspace.seed)
            rows = first_layer(source, self.cut.ranges.nodes(number), self.columns, operator, device)
        return add_range(writer, rows, self._stored(()), number, is_last=is_last)

    def _slab(self, computed: Parts, layer: int, exponent: int, number: int) -> "Slab":
        """Read one range of a finished layer, raising `Float16RangeError` if float16 lost too much precision."""
        from graphops.propagate.layers import Slab, is_precise

        rows = self._stored(computed).rows_of(number)
        if self.precision == "float16" and self.whole.every_row_counts and not is_precise(rows):
            raise Float16RangeError
        return Slab(layer, self.columns, exponent, rows[:, : self._width], self._operator(number))

    def _add_all_rows(self, writer: BundleWriter, slabs: Callable[[int], "Slab"], number: int) -> float:
        slab = slabs(number)
        first = self.cut.ranges.nodes(number).start
        corner = partial(Corner, f"{slab.layer}/{ALL_ROWS}", column=self.columns.start, exponent=slab.exponent)
        add_tiles(writer, ((corner(first + rows.start), slab[rows]) for rows in blocks(0, len(slab.values))))
        return 0

    def _add_sampled_rows(
        self, writer: BundleWriter, slabs: Callable[[int], "Slab"], layer: int, groups: Sequence[str]
    ) -> float:
        """Gather the rows of the sampled groups from every range, and store them."""
        nodes = {group: self.whole.context.samples.rows(group) for group in groups}
        picked = {
            group: np.empty((len(group_nodes), self._width), self.precision) for group, group_nodes in nodes.items()
        }
        for number in range(len(self.cut.ranges)):
            slab = slabs(number)
            range_nodes = self.cut.ranges.nodes(number)
            for group, group_nodes in nodes.items():
                in_range = np.flatnonzero((group_nodes >= range_nodes.start) & (group_nodes < range_nodes.stop))
                if len(in_range):
                    picked[group][in_range] = slab[group_nodes[in_range] - range_nodes.start]
        for group, values in picked.items():
            corner = partial(Corner, f"{layer}/{group}", column=self.columns.start, exponent=slab.exponent)
            add_tiles(writer, ((corner(rows.start), values[rows]) for rows in blocks(0, len(values))))
        return 0
