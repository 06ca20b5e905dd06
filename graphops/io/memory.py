"""Reading graphs and tables from in-memory objects, such as data frames and NetworkX, PyG or SciPy graphs.

They are written to temporary Parquet files, so that the same rules apply to them as to files.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.columns import choose_edge_columns, choose_node_columns, likely_node_type_columns, with_segments
from graphops.io.frames import Choose, as_frame, is_a, write_frame
from graphops.io.settings import GraphSource, LakeTable, graph_source
from graphops.io.tables import TableFile
from graphops.io.vectors import as_lists

# The key of the node table that a square matrix implies. It is used unless rows and columns have separate id spaces.
_IMPLIED_NODES = "implied nodes"


def is_path(value: object) -> bool:
    """Return whether the value refers to stored data: a path, a list of paths, or a Delta or Iceberg table."""
    if isinstance(value, Mapping):
        return any(isinstance(value.get(key), str | os.PathLike) for key in ("delta", "iceberg"))
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | os.PathLike | LakeTable) for item in items)


def as_tables(edges: Any, nodes: Any) -> dict[str, Any]:
    """Convert `edges` and `nodes` to a job's `graph` section, with frames for anything that is not a path."""
    try:
        if is_a(edges, "networkx", "Graph"):
            section = _from_networkx(edges)
        elif is_a(edges, "torch_geometric.data", "Data"):
            section = _from_pyg(edges)
        elif is_a(edges, "scipy.sparse", "sparray") or is_a(edges, "scipy.sparse", "spmatrix"):
            section = _from_matrix(edges.tocoo())
        else:
            section = {"edges": _as_table(edges, "edges")}
        return section if nodes is None else section | {"nodes": _as_table(nodes, "nodes")}
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"a column does not hold values of one type: {'; '.join(map(str, error.args))}") from None


def _as_table(value: Any, what: str) -> Any:
    return value if value is None or is_path(value) else as_frame(value, what)


def _from_matrix(matrix: Any) -> dict[str, Any]:
    """Convert a COO adjacency matrix, whose entry in row i and column j is an edge from i to j."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    edges = pa.table({"src": matrix.row, "dst": matrix.col})
    if (matrix.data != 1).any():
        edges = edges.append_column("weight", pa.array(matrix.data))
    rows, columns = matrix.shape
    if rows == columns:
        return {"edges": edges, _IMPLIED_NODES: pa.table({"id": np.arange(rows, dtype=matrix.row.dtype)})}
    return {"edges": edges, "id_spaces": {"source": "row", "target": "column"}}


def _from_networkx(graph: Any) -> dict[str, Any]:
    has_integer_ids = all(isinstance(node, int | np.integer) for node in graph)

    def ids(nodes: Any) -> pa.Array:
        return pa.array(nodes if has_integer_ids else map(str, nodes), pa.int64() if has_integer_ids else pa.string())

    sources, targets, weights = ([edge[i] for edge in graph.edges(data="weight")] for i in range(3))
    edges = {"src": ids(sources), "dst": ids(targets)}
    if any(weight is not None for weight in weights):
        edges["weight"] = pa.array([1 if weight is None else weight for weight in weights])
    names = dict.fromkeys(name for _, attributes in graph.nodes(data=True) for name in attributes)
    nodes = {str(name): [value for _, value in graph.nodes(data=name)] for name in names} | {"id": ids(list(graph))}
    return {"edges": pa.table(edges), "nodes": pa.table(nodes), "directed": graph.is_directed()}


def _from_pyg(data: Any) -> dict[str, Any]:
    def array(values: Any) -> np.ndarray:
        return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)

    def column(values: Any) -> pa.Array:
        return as_lists(array(values)) if values.ndim == 2 else pa.array(array(values))

    data.validate()
    ids = array(data.ids) if "ids" in data else np.arange(data.num_nodes)
    nodes = {"id": ids} | {name: column(data[key]) for name, key in (("features", "x"), ("label", "y")) if key in data}
    section: dict[str, Any] = {"edges": None, "directed": "edge_index" in data and data.is_directed()}
    if "y" in data and not data.y.is_floating_point():
        section["unlabelled"] = -1
    if "train_mask" in data and data.train_mask.ndim == 1:
        nodes["split"] = np.full(len(ids), None)
        for name in (name for name in ("train", "val", "test") if f"{name}_mask" in data):
            nodes["split"][array(data[f"{name}_mask"])] = name
        section["columns"] = {"split": "split"}
    if "edge_index" in data:
        edges = dict(zip(("src", "dst"), ids[array(data.edge_index)], strict=True))
        section["edges"] = pa.table(edges | ({"weight": array(data.edge_weight)} if "edge_weight" in data else {}))
    return section | {"nodes": pa.table(nodes)}


def with_settings(found: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the user's `given` settings over those that `as_tables` inferred from the object."""
    merged = found | dict(given)
    if (implied := merged.pop(_IMPLIED_NODES, None)) is not None and not merged.get("id_spaces"):
        merged.setdefault("nodes", implied)
    if isinstance(given.get("columns"), Mapping):
        merged["columns"] = found.get("columns", {}) | dict(given["columns"])
    return merged


@contextmanager
def as_files(
    graph: Mapping[str, Any], parent: str | None = None, segments: Sequence[str] = ()
) -> Iterator[tuple[dict[str, Any], Path]]:
    """Write a `graph` section's frames to a temporary folder, and provide the section with paths, and the folder.

    The folder's path is removed from any `InputError` raised in this context, since it means nothing to the user.
    """
    with tempfile.TemporaryDirectory(prefix="graphops-", dir=parent) as name:
        folder = Path(name)
        paths = dict[str, Any]()
        try:
            source = graph_source({key: value for key, value in graph.items() if key not in ("edges", "nodes")})
            for key in (key for key in ("edges", "nodes") if graph.get(key) is not None):
                choose = partial(_used_columns, source=source, segments=segments, is_edges=key == "edges")
                paths[key] = as_path(graph[key], folder / f"the {key[:-1]} table", choose)
            yield dict(graph) | paths, folder
        except InputError as error:
            raise InputError(without_folder(str(error), folder)) from None


def as_path(value: Any, path: Path, choose: Choose) -> Any:
    """Return a table in the form that a job takes. A frame is written to `path`, with the columns `choose` picks."""
    if not is_path(value):
        write_frame(as_frame(value, path.name), path, choose)
        return os.fspath(path)
    if isinstance(value, Mapping):
        return {key: os.fspath(item) if isinstance(item, os.PathLike) else item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(os.fspath, value))
    return value if isinstance(value, LakeTable) else os.fspath(value)


def _used_columns(file: TableFile, source: GraphSource, segments: Sequence[str], *, is_edges: bool) -> list[str]:
    """Return the columns of a frame that the job will read, so that only those are written."""
    if is_edges:
        wanted = source.columns.edge_features or ()
        attributes = list(file.types) if wanted == "*" else [wanted] if isinstance(wanted, str) else wanted
        return [*choose_edge_columns(file, source.columns, source.id_spaces).names, *attributes]
    columns = choose_node_columns(file, source.columns, source.id_spaces, outside=False)
    # Whether the nodes' types are needed may show only once the edges are read.
    return list(dict.fromkeys([*with_segments(file, columns, segments).names, *likely_node_type_columns(file)]))


def without_folder(text: str, folder: Path) -> str:
    """Remove the temporary folder's path from a message."""
    return text.replace(f"{folder}{os.sep}", "")
