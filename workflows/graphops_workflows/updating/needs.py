"""Estimating an update's memory and disk from the new files' metadata and a sample of their edges."""

from dataclasses import replace

from graphops.io.location import Location
from graphops.partition.census import take_census
from graphops.partition.expected import expected_graph, expected_size, partition_disk
from graphops.runtime.keyed_rows import row_type
from graphops.runtime.units import PROCESS_BYTES
from graphops.update.edge_index import EDGES
from graphops.update.estimator import sent_type, state_type, stored_fields
from graphops.update.plan import state_holdings
from graphops_workflows.stages.memory import peak_memory
from graphops_workflows.stages.needs import Needs
from graphops_workflows.updating.incremental import Increment

_KEY_BYTES = 8
_PREDICTION_BYTES = 32  # the approximate size of one compressed row of predictions
_GAIN_BYTES = 24  # for each end of a new edge: a node's number and a weight, as compared, as sent and as transposed


def update_needs(increment: Increment) -> Needs:
    """Estimate what an update needs if none of its edges repeats an old one."""
    prepared = increment.with_its_resources()
    inputs = increment.inputs
    if not inputs.tables:
        return Needs(0, "", PROCESS_BYTES, peak_memory(prepared, 0), scratch_disk=0, output_disk=0)
    kept = increment.chain.base
    edge_rows, node_rows = (table.rows if table else 0 for table in (inputs.edges, inputs.nodes))
    ends = 2 * edge_rows
    # The new edges lead to old nodes too, so the new node rows do not tell how many nodes change.
    of_edges = replace(inputs, nodes=None)
    census = take_census(of_edges) if edge_rows else None
    changed = max(min(census.nodes if census else ends, ends) + node_rows, 2)
    size = replace(expected_size(of_edges, census), nodes=changed)
    graph = expected_graph(inputs, size, increment.shards)
    holds = max(state_holdings(kept, graph, ends // graph.shards + size.max_degree), graph.edge_task_holdings)

    scratch = Location.of(prepared.job.scratch or prepared.job.out)
    at_peak, lasting = partition_disk(inputs, graph, graph.encoding.stored_width, scratch)
    sent = min(ends, changed * graph.shards)  # A node's state goes once to each shard that has a new neighbour of it.
    states = changed * state_type(kept).itemsize + sent * sent_type(kept).itemsize

    node_bytes = 4 * kept.manifest["width"] + 2 * inputs.id_bytes + _KEY_BYTES
    node_bytes += sum(_KEY_BYTES + row_type(fields).itemsize for fields in stored_fields(kept).values())
    if kept.manifest["predictor"]:
        node_bytes += _PREDICTION_BYTES
    edge_bytes = _KEY_BYTES + row_type(kept.manifest["rows"][EDGES]["fields"]).itemsize
    return Needs(
        slab_width=0,
        layers="",
        actor_memory=PROCESS_BYTES + holds,
        memory=peak_memory(prepared, prepared.actors * holds),
        scratch_disk=max(at_peak, lasting + _GAIN_BYTES * ends + states),
        output_disk=int(changed * node_bytes + edge_rows * edge_bytes),
    )
