"""Computing a neural layer over a whole stored graph, as alternating passes over columns and over rows.

Aggregation runs by *slabs*, which are a few columns of all nodes. The MLP needs whole rows, and runs shard by shard. An
attention logit is a sum over columns, so each slab writes its part, and each shard then adds up the parts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphops.embedding.expression import Propagation
from graphops.embedding.layered import propagated
from graphops.embedding.neural.layer import LayerWeights, initial_weights
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import RowPass, column_units
from graphops.embedding.source import Input
from graphops.graph import Shard, blocks
from graphops.io.location import Location
from graphops.matrix.rows import true_values, unit_rows
from graphops.partition.stored import ShardSummary, StoredGraph, add_shard
from graphops.propagate.operator import Operator
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, refs, run_units, units_for
from graphops.sampling.plan import Context

if TYPE_CHECKING:
    from torch import Tensor


def _attention_operator(weighted: StoredGraph) -> Operator:
    """Return the operator of a graph whose edge weights, and stored self weights, came from attention."""
    own = np.concatenate([Bundle(ref).array("own") for ref in weighted.edges.refs])
    return Operator(weighted.adjacency(), own, np.ones_like(own), growth=float(np.abs(own).max()) + 1)


@dataclass(frozen=True)
class ShardedSteps:
    """The `Steps` of one layer as units of work.

    Node features are stored matrices, and attention weights are a copy of the graph with new edge weights. The layer's
    parameters come from `checkpoint`, or are the random initial ones if that is None.
    """

    context: Context
    propagation: Propagation
    layer: int
    checkpoint: BundleRef | None

    def project(self, rows: Input) -> Plan[Input]:
        return self._map_rows("projected", partial(self._open_projection, rows))

    def attend(self, rows: Input) -> Plan[StoredGraph]:
        graph = self.context.graph
        folder = self._folder("attention")
        work = partial(self._add_logits, rows)
        logit_rows = (graph.edges.count + graph.nodes) // 8
        units = column_units(
            self.context, folder, "logits", work, columns=rows.width, precision="float32", rows=logit_rows
        )
        logits = refs((yield from run_units(units)))
        softmax = (partial(self._softmax, number=number, parts=logits) for number in range(graph.shards))
        expected = ShardSummary(degrees=[[0, graph.nodes]], weight=0)
        disk = 8 * graph.edges.count // graph.shards
        units_of_shards = units_for(folder, "softmax", softmax, on_actor=True, disk=disk, expected=expected)
        return graph.with_edges(folder.name, (yield from run_units(units_of_shards)))

    def aggregate(self, rows: Input, shares: StoredGraph | None) -> Plan[Input]:
        operator: Callable[[], Operator] = GraphOperator(self.propagation, self.context.graph)
        if shares:
            operator = partial(_attention_operator, shares)
        return propagated(self.context, self._folder("aggregated"), rows, operator)

    def finish(self, aggregated: Input, previous: Input) -> Plan[Input]:
        return self._map_rows("rows", partial(self._open_finished, aggregated, previous))

    def _folder(self, step: str) -> Location:
        return self.context.workspace.folder("layer", self.context.graph, self.propagation, self.layer, step)

    def _map_rows(self, step: str, open_rows: Callable[[], Callable[[slice], np.ndarray]]) -> Plan[Input]:
        """Store a matrix block by block. Each unit calls `open_rows` for the function that computes a block of rows."""
        width = self.propagation.width(self.layer)
        read_width = self.propagation.width(self.layer - 1)
        # The QR decomposition behind the weights holds several float64 copies of them.
        held = 36 * width * read_width if self.propagation.hidden else 0
        return RowPass(self.context, open_rows, width, read_width, held).stored_in(self._folder(step))

    def _weights(self) -> LayerWeights:
        from graphops.embedding.neural.model import layer_weights, load_parameters
        from graphops.matrix.devices import require_device

        workspace = self.context.workspace
        if self.checkpoint:
            return layer_weights(load_parameters(self.checkpoint), self.layer).to(require_device(workspace.device))
        return initial_weights(self.propagation, self.layer, workspace.seed).to(require_device(workspace.device))

    def _open_tensors(self, rows: Input) -> Callable[[slice], "Tensor"]:
        from graphops.matrix.devices import to_tensor

        workspace = self.context.workspace
        table = rows.open(self.context.graph, workspace.seed)
        return lambda block: to_tensor(table[block, slice(None)], workspace.device)

    def _open_projection(self, rows: Input) -> Callable[[slice], np.ndarray]:
        weights = self._weights()
        read = self._open_tensors(rows)
        return lambda block: weights.project(read(block)).cpu().numpy()

    def _open_finished(self, aggregated: Input, previous: Input) -> Callable[[slice], np.ndarray]:
        weights = self._weights()
        read = self._open_tensors(aggregated)
        read_own = self._open_tensors(previous) if self.propagation.has_root else lambda block: None

        def finished(block: slice) -> np.ndarray:
            relu = self.propagation.aggregator.traits.has_relu
            rows = weights.mlp(read(block), read_own(block), relu=relu).cpu().numpy()
            return unit_rows(rows) if self.propagation.renormalize else true_values(rows, 0)

        return finished

    def _add_logits(self, rows: Input, writer: BundleWriter, *, columns: slice, width: int) -> None:
        """Write each slab's additive part of the attention logits: for a shard's edges, and then its self-loops."""
        from graphops.matrix.devices import require_device, to_tensor
        from graphops.propagate.layers import narrowing_on_oom, propagate

        graph = self.context.graph
        workspace = self.context.workspace
        attention = self.propagation.attention
        assert attention
        device = require_device(workspace.device)
        source = rows.open(graph, workspace.seed)
        weights = self._weights()

        def logits(slab: "Tensor", slab_columns: slice, shard: Shard) -> np.ndarray:
            loops = np.arange(shard.nodes.start, shard.nodes.stop, dtype=np.int32)
            sources = to_tensor(np.concatenate([shard.indices, loops]), device)
            targets = to_tensor(np.concatenate([shard.targets(), loops]), device)
            terms = slab.new_empty(len(sources))
            for edges in blocks(0, len(sources), max(1, (1 << 19) // slab.shape[1])):
                ends = slab.index_select(0, sources[edges]), slab.index_select(0, targets[edges])
                terms[edges] = attention.logit_terms(weights, *ends, slab_columns)
            return terms.cpu().numpy()

        def write(width: int) -> None:
            writer.discard()
            for slab in propagate(source, None, columns, [0], width=width, device=device):
                for number, shard in enumerate(graph.adjacency()):
                    writer.add(f"{number}/{slab.columns.start}", logits(slab.values, slab.columns, shard))

        narrowing_on_oom(write, width)

    def _softmax(self, writer: BundleWriter, number: int, parts: tuple[BundleRef, ...]) -> ShardSummary:
        """Sum the slabs' logits for one shard, and write the shard with their softmax as its edge and self weights."""
        from graphops.matrix.devices import to_tensor

        shard = self.context.graph.adjacency()[number]
        attention = self.propagation.attention
        assert attention
        logits = np.zeros(len(shard.indices) + shard.size)
        for ref in parts:
            logits += sum(Bundle(ref).arrays(f"{number}/").values(), np.zeros(1))
        logits = attention.finish_logits(to_tensor(true_values(logits, 0))).numpy()
        edge_values, loop_values = np.split(logits, [len(shard.indices)])
        max_logits = shard.reduce_rows(np.maximum, edge_values)
        if attention.has_loops:
            max_logits = np.where(shard.degrees > 0, np.maximum(max_logits, loop_values), loop_values)
        edge_values = np.exp(edge_values - np.repeat(max_logits, shard.degrees))
        loop_values = np.exp(loop_values - max_logits) if attention.has_loops else np.zeros(shard.size)
        total = shard.reduce_rows(np.add, edge_values) + loop_values
        self_weights = (
            loop_values / total if attention.has_loops else self.propagation.aggregator.coefficients(shard).own
        )
        writer.add("own", np.full(shard.size, self_weights, np.float32))
        return add_shard(
            writer, replace(shard, weights=(edge_values / np.repeat(total, shard.degrees)).astype(np.float32))
        )
