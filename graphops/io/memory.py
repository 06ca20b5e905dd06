"""Graphs and tables that are in memory. They go through temporary Parquet files, so that the same rules read them.

No library is imported to recognise its objects: a user who has one has imported it.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.vectors import as_lists


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_path(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def as_tables(edges: Any, nodes: Any) -> dict[str, Any]:
    """The keys of a job's `graph` section, with Arrow tables in place of what is no path."""
    try:
        if _is(edges, "networkx", "Graph"):
            found = _from_networkx(edges)
        elif _is(edges, "torch_geometric.data", "Data"):
            found = _from_pyg(edges)
        elif _is(edges, "scipy.sparse", "sparray") or _is(edges, "scipy.sparse", "spmatrix"):
            found = _from_matrix(edges.tocoo())
        else:
            found = {"edges": _as_table(edges, "edges")}
        return found if nodes is None else found | {"nodes": _as_table(nodes, "nodes")}
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"a column does not hold values of one type: {'; '.join(map(str, error.args))}") from None


def _as_table(value: Any, what: str) -> Any:
    if value is None or is_path(value):
        return value
    if not (hasattr(value, "__arrow_c_stream__") or isinstance(value, Mapping) or _is(value, "pandas", "DataFrame")):
        raise InputError(f"{what} is a {type(value).__name__}; give a path, a table, a sparse matrix or a graph")
    return pa.table(value)


def _from_matrix(matrix: Any) -> dict[str, Any]:
    """The entry in row i and column j is an edge from i to j."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    edges = pa.table({"src": matrix.row, "dst": matrix.col})
    if (matrix.data != 1).any():
        edges = edges.append_column("weight", pa.array(matrix.data))
    rows, columns = matrix.shape
    if rows == columns:
        return {"edges": edges, "nodes": pa.table({"id": np.arange(rows, dtype=matrix.row.dtype)})}
    return {"edges": edges, "id_spaces": {"source": "row", "target": "column"}}


def _from_networkx(graph: Any) -> dict[str, Any]:
    is_plain = all(isinstance(node, int | np.integer) for node in graph)

    def ids(nodes: Any) -> pa.Array:
        return pa.array(nodes if is_plain else map(str, nodes), pa.int64() if is_plain else pa.string())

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
    found: dict[str, Any] = {"edges": None, "directed": "edge_index" in data and data.is_directed()}
    if "y" in data and not data.y.is_floating_point():
        found["unlabelled"] = -1
    if "train_mask" in data and data.train_mask.ndim == 1:
        nodes["split"] = np.full(len(ids), None)
        for name in (name for name in ("train", "val", "test") if f"{name}_mask" in data):
            nodes["split"][array(data[f"{name}_mask"])] = name
        found["columns"] = {"split": "split"}
    if "edge_index" in data:
        edges = dict(zip(("src", "dst"), ids[array(data.edge_index)], strict=True))
        found["edges"] = pa.table(edges | ({"weight": array(data.edge_weight)} if "edge_weight" in data else {}))
    return found | {"nodes": pa.table(nodes)}


def with_settings(found: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What the user set goes before what the object implies."""
    merged = found | dict(given)
    if isinstance(given.get("columns"), Mapping):
        merged["columns"] = found.get("columns", {}) | dict(given["columns"])
    return merged


@contextmanager
def as_files(graph: Mapping[str, Any], parent: str | None = None) -> Iterator[tuple[dict[str, Any], Path]]:
    """The `graph` section with paths alone, and their temporary folder, which errors do not mention."""
    with tempfile.TemporaryDirectory(prefix="graphops-", dir=parent) as name:
        folder, paths = Path(name), dict[str, Any]()
        for key in ("edges", "nodes"):
            if isinstance(value := graph.get(key), pa.Table):
                value = folder / f"the {key[:-1]} table"
                pq.write_table(graph[key], value, compression="none")
            if value is not None:
                paths[key] = os.fspath(value) if isinstance(value, str | os.PathLike) else tuple(map(os.fspath, value))
        try:
            yield dict(graph) | paths, folder
        except InputError as error:
            raise InputError(without_folder(str(error), folder)) from None


def without_folder(text: str, folder: Path) -> str:
    return text.replace(f"{folder}{os.sep}", "")
