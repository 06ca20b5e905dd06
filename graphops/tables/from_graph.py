"""Reading a graph's `edges` and `nodes` as linked tables, which edge features and a separate label table need."""

from graphops.errors import InputError, did_you_mean
from graphops.io.features import Features, could_be_feature
from graphops.io.inputs import EdgeTable, inspect_graph
from graphops.io.settings import GraphSource, LabelSource
from graphops.tables.dataset import Dataset, Link, LinkedTable, SavedTables
from graphops.tables.inspection import Inspector, LabelTable


def inspect_as_tables(source: GraphSource, saved: SavedTables | None = None) -> tuple[Dataset, LabelTable | None]:
    """Return the graph as a data set with one table for its edges and one for each id space, and its label table.

    `saved` describes the tables of a saved model, whose columns are then read as they were when it was fitted.
    """
    inputs = inspect_graph(source, labels_optional=saved is not None)
    inspector = Inspector(source, saved)
    spaces = source.id_spaces
    edges = inputs.edges
    nodes = inputs.nodes
    kinds = source.columns.kinds
    inspector.notes += inputs.notes
    ends = (spaces.source, spaces.target) if spaces else ("nodes", "nodes")
    listed = (spaces and spaces.nodes) or ends[0]
    if nodes and spaces and not spaces.nodes:
        raise InputError(
            "with graph.labels or edge_features, the node table is of one space. Set graph.id_spaces.nodes"
        )
    declared = edges.id_types if edges else ()
    tables = {name: LinkedTable(name, (), declared, (), None, {}, Features(), is_open=True) for name in ends}
    if nodes:
        features = inspector.features(listed, nodes.key, nodes.files, kinds, nodes.columns.features)
        tables[listed] = LinkedTable(
            nodes.key, nodes.files, nodes.id_types, (nodes.columns.id,), None, {}, features, is_open=True
        )
    if edges:
        columns = edges.columns
        clock = inspector.clock(edges.key, edges.files, edges.columns.time)
        features = inspector.features("edges", edges.key, edges.files, kinds, _attributes(edges, source))
        links = {name: Link((name,), end) for name, end in zip((columns.source, columns.target), ends, strict=True)}
        tables["edges"] = LinkedTable(edges.key, edges.files, (), (), clock, links, features, weight=columns.weight)
    labels = source.labels
    if labels is None:
        if not (nodes and source.nodes and (nodes.columns.label or saved is not None)):
            raise InputError("graph.columns.edge_features needs labels, in graph.nodes or graph.labels")
        labels = LabelSource(source.nodes, listed, nodes.columns.id, nodes.columns.label, split=nodes.columns.split)
    if (of := labels.of or listed) not in ends:
        raise InputError(f"graph.labels.of is {of!r}, which is no id space. {did_you_mean(of, ends)}")
    return inspector.dataset(tables, inspector.labels(labels, of))


def _attributes(edges: EdgeTable, source: GraphSource) -> list[str]:
    """Return the edge table's columns that are features: those that the job names, or else its weight."""
    wanted = source.columns.edge_features
    file = edges.files[0]
    columns = edges.columns
    if wanted == "*":
        taken = {columns.source, columns.target, columns.time, *file.index_columns}
        taken |= {name for name, kind in source.columns.kinds.items() if kind == "ignore"}
        return [name for name, kind in file.types.items() if name not in taken and could_be_feature(kind)]
    names = [wanted] if isinstance(wanted, str) else list(wanted or filter(None, [columns.weight]))
    for name in (name for name in names if not file.column(name)):
        raise InputError(f"graph.columns.edge_features: there is no column {name!r}. {did_you_mean(name, file.types)}")
    return [file.column(name) or name for name in names]
