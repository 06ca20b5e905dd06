"""Presents flattened tables as the node and edge tables of an ordinary graph job.

`expected_inputs` estimates those inputs before the files are written, and `written_inputs` reads them afterwards.
"""

from dataclasses import replace
from typing import Any

from graphops.io.columns import EdgeColumns, NodeColumns
from graphops.io.discovery import FoundFile
from graphops.io.features import FeatureColumn, Features
from graphops.io.inputs import EdgeTable, GraphInputs, NodeTable, inspect_graph
from graphops.io.labels import Target
from graphops.io.location import IN_MEMORY
from graphops.io.settings import Columns, GraphSource, TextFormat
from graphops.io.tables import TableFile
from graphops.partition.subject import Subject
from graphops.tables.dataset import Dataset
from graphops.tables.flatten import (
    NODE,
    SOURCE,
    SPLIT,
    TARGET,
    Flat,
    edge_ends,
    label_name,
    labelled_rows,
    shuffled_bytes,
)
from graphops.tables.inspection import LabelTable
from graphops.tables.labels import users_id_type
from graphops.tables.paths import choose_view, describe_paths, width_of
from graphops.tables.scan import WEIGHT

_ID_BYTES = 40  # The assumed size of a node's id. This is a judgement.


def _source(
    dataset: Dataset, labels: LabelTable, nodes: tuple[str, ...] = (), edges: tuple[str, ...] = ()
) -> GraphSource:
    """Return the job's graph settings, changed to read the flattened node and edge files."""
    label = tuple(map(label_name, labels.label))
    weight = WEIGHT if any(table.weight for table in dataset.tables.values()) else None
    columns = Columns(SOURCE, TARGET, weight or False, NODE, label or False, None, labels.split and SPLIT)
    overrides: dict[str, Any] = {
        "tables": {},
        "database": None,
        "labels": None,
        "as_of": None,
        "id_spaces": None,
        "partitions": {},
    }
    overrides |= {"text": TextFormat(), "missing_nodes": "add", "bad_features": "impute"}
    return replace(dataset.source, edges=edges or None, nodes=nodes, columns=columns, **overrides)


def expected_inputs(dataset: Dataset, labels: LabelTable) -> GraphInputs:
    """Return the graph inputs with estimated sizes, so that `plan` can run and candidates can be chosen early."""

    def files(rows: int) -> tuple[TableFile, ...]:
        return (TableFile(FoundFile(IN_MEMORY, 0, None), "", {}, rows, (rows,)),)

    view, hops = choose_view(dataset, labels.of)
    label = tuple(map(label_name, labels.label))
    width = width_of(dataset, view, is_own=True)
    edges = None
    if rows := sum(dataset.tables[name].rows for name, *_ in edge_ends(dataset, labels.of)):
        edges = EdgeTable("the links", files(rows), (), EdgeColumns(SOURCE, TARGET, None))
    features = Features((FeatureColumn("paths", "vector", width),) if width else ())
    columns = NodeColumns(
        id=NODE, label=label, features=("paths",) * bool(width), split=labels.split and SPLIT, space=None
    )
    nodes = NodeTable(
        "the labelled rows",
        files(labelled_rows(dataset, labels)),
        (),
        columns,
        features,
        Target("classes", 2) if label else None,
    )
    paths = f"about {width:,} columns describe each row, along paths of up to {hops} hops: {describe_paths(view)}"
    return GraphInputs(_source(dataset, labels), edges, nodes, (*dataset.notes, paths), _ID_BYTES)


def written_inputs(flat: Flat, labels: LabelTable, encoding: Features | None) -> GraphInputs:
    """Inspect the flattened files once they are written. `encoding` is that of a saved model, if there is one."""
    nodes, edges = (tuple(file.uri for file in files) for files in (flat.nodes, flat.edges))
    source = _source(flat.dataset, labels, nodes, edges)
    return inspect_graph(
        replace(source, columns=replace(source.columns, features=tuple(flat.features) or False)), encoding
    )


def subject_of(dataset: Dataset, of: str) -> Subject:
    """Return the name of the entity table, and the type in which outputs give its ids."""
    return Subject(of, users_id_type(dataset.tables[of].id_types))


def flat_disk(dataset: Dataset, labels: LabelTable) -> int:
    """Return an estimate of the scratch space, in bytes, that flattening the tables takes."""
    return sum(shuffled_bytes(dataset, choose_view(dataset, labels.of)[0], labelled_rows(dataset, labels)))
