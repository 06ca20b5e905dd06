"""The per-node state that a full run stores, so that an incremental update need not read any old edge.

An update adds new edges to running means over each node's neighbours. The saved model's other tables hold each node's
vector, and the values that it passes to its neighbours. The table here adds the total weight behind each mean, the
node's own features, and the other inputs of its predictor.

As in `predict.layout`, *near* means are over one hop and *far* means over two. A node's *brief* features are a reduced
form of its own, and its *message* holds its label or an estimate of it. A *relation* is one group of edge types in one
direction.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphops.io.location import Location
from graphops.matrix.arrays import Array, all_on_host, namespace, to_device_of
from graphops.matrix.halves import to_float16, to_float32
from graphops.outputs.node_rows import StagedRows, Values, write_rows
from graphops.partition.stored import StoredGraph
from graphops.predict.layout import DegreeStatistics
from graphops.predict.node_predictor import Models
from graphops.predict.own_columns import OwnColumns
from graphops.runtime.keyed_rows import Fields
from graphops.runtime.units import Plan
from graphops.sampling.plan import Context

RUNNING = "running"


def running_fields(own: OwnColumns, models: Models | None) -> Fields:
    """Return the name, the type and the width of each field. Values for several relations follow one another."""
    # These are the total weight and the number of the edges that the embedding aggregates over.
    fields = [("aggregated_weight", "<f4", 1), ("aggregated_degree", "<u4", 1)]
    layout = models.inputs.layout if models else None
    if layout:
        width = len(layout.brief) + layout.message_width
        fields += [
            ("relation_weights", "<f4", layout.relations),  # the total weight of the node's edges
            ("statistics", "<f4", len(DegreeStatistics._fields) * layout.relations),  # its `DegreeStatistics`
            ("far", "<f2", width * layout.relations),  # the two-hop means of the brief features and the messages
            # For a labelled node, the one-hop means of the messages of its own fold's model, which lack its label.
            ("held_out_near", "<f2", layout.message_width * layout.relations),
        ]
        if not layout.relations:
            # The brief features are usually in the table of values passed to neighbours, which this model lacks.
            fields.append(("own", "<f2", len(layout.brief)))
    if own.full:
        # Tabular features are stored as float16, since trees split on single columns. Other features are stored as
        # int8, since the models only use weighted sums of them, in which the rounding errors average out.
        kind = "<f2" if layout and layout.is_tabular else "i1"
        fields += [("feature_scale", "<f4", 1), ("features", kind, own.full.width - 1)]  # without the log degree
    return [*fields, ("is_listed", "i1", 1)]  # whether it has a row in the node table


def quantised(values: np.ndarray, kind: np.dtype | str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column with a scale for each row, and the rows as float16 or int8 multiples of it."""
    scales = np.maximum(values.max(axis=1), -values.min(axis=1)).clip(1e-30)[:, None]
    if np.dtype(kind) != np.int8:
        return scales, (values / scales).astype(kind)
    scales /= np.iinfo(np.int8).max
    return scales, np.rint(values / scales).astype(kind)


def write_running_rows(
    context: Context, aggregated: StoredGraph, own: OwnColumns, models: Models | None, staging: Location
) -> Plan[StagedRows]:
    """Write the table for all nodes. `aggregated` is the graph in the direction in which the embedding reads it."""
    folder = context.workspace.folder("rows", RUNNING, aggregated, own.full, models and models.key, staging)
    open_values = partial(_open_values, aggregated, own, models, context.workspace.device)
    return write_rows(context, folder, running_fields(own, models), open_values, staging)


def _open_values(graph: StoredGraph, own: OwnColumns, models: Models | None, device: str) -> Callable[[slice], Values]:
    """Return a function from a range of nodes within one shard to their keys and their values for each field."""
    dtypes = {name: kind for name, kind, _ in running_fields(own, models)}
    adjacency = graph.adjacency()
    features = own.full.matrix.open(device=device) if own.full else None
    relations = [relation.graph.adjacency() for relation in models.inputs.around.relations] if models else []
    predictor_values = _open_predictor_values(models, device) if models else None

    def values(rows: slice) -> Values:
        shard = int(np.searchsorted(graph.starts, rows.start, "right")) - 1
        in_shard = slice(rows.start - graph.starts[shard], rows.stop - graph.starts[shard])
        edges = adjacency[shard].within(rows)
        on_device = predictor_values(rows) if predictor_values else {}
        if features:
            on_device["features"] = to_float16(features.rows(rows))
        # Every field starts with no columns. The per-relation fields keep none if the predictor has no relations.
        by_field = dict.fromkeys(dtypes, np.empty((edges.size, 0)))
        by_field |= zip(on_device, all_on_host(on_device.values()), strict=True)
        by_field["aggregated_weight"] = edges.weight_sums()
        by_field["aggregated_degree"] = edges.degrees
        by_field["is_listed"] = graph.in_node_table(shard)[in_shard]
        if features:
            by_field["feature_scale"], by_field["features"] = quantised(
                to_float32(by_field["features"])[:, :-1], dtypes["features"]
            )
        if relations:
            by_field["relation_weights"] = np.column_stack(
                [each[shard].within(rows).weight_sums() for each in relations]
            )
        return graph.column("keys", shard)[in_shard], by_field

    return values


def _open_predictor_values(models: Models, device: str) -> Callable[[slice], dict[str, Array]]:
    """Return a function from a range of nodes to the fields that hold their predictor's inputs."""
    inputs = models.inputs
    if not inputs.messages:
        return lambda rows: {"own": inputs.own.read(rows, rows.stop - rows.start, device)[1]}
    read_features = inputs.around.open(device)
    read_messages = inputs.messages.open(device)
    width = inputs.layout.message_width

    def values(rows: slice) -> dict[str, Array]:
        model_of_node = models.folds.answered_by(models.labels(np.arange(rows.start, rows.stop)))
        features = read_features(rows)
        messages = read_messages(rows)
        xp = namespace(messages[0].near)
        # The means have the shape (nodes, models × width), as each fold's model has its own messages. Reshaped to
        # (nodes × models, width), these rows hold the means of the model that predicts each node.
        own_model_rows = to_device_of(
            np.arange(len(model_of_node)) * len(models.folds.models) + model_of_node, messages[0].near
        )

        def of_own_model(means: Array) -> Array:
            return means.reshape(-1, width)[own_model_rows]

        far = [xp.hstack([own.far, of_own_model(sent.far)]) for own, sent in zip(features, messages, strict=True)]
        return {
            "statistics": xp.column_stack([column for hops in features for column in hops.degrees]),
            "far": to_float16(xp.hstack(far)),
            "held_out_near": to_float16(xp.hstack([of_own_model(hops.near) for hops in messages])),
        }

    return values
