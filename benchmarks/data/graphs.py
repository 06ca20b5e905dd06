"""Graphs: `edges` has each undirected edge once, and `nodes` has `id` with any labels, features, text and splits."""

import io
import re
import subprocess
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.io import loadmat
from torch_geometric.data import Data
from torch_geometric.data.storage import GlobalStorage

from benchmarks.data.sources import from_github

Frames = dict[str, pd.DataFrame]

_SECTIONS = ("admin", "editors", "games", "graphics", "mail", "net", "science", "sound", "text", "utils", "web", "x11")


def _graph(pairs: np.ndarray, *, directed: bool = False, **columns: object) -> Frames:
    pairs = np.asarray(pairs, np.int64)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    nodes = pd.DataFrame({name: list(values) for name, values in columns.items()})
    return {
        "edges": pd.DataFrame(np.unique(pairs if directed else np.sort(pairs), axis=0), columns=["src", "dst"]),
        "nodes": nodes if "id" in nodes else nodes.rename_axis("id").reset_index(),
    }


def _heterophilous(file: str, splits: int = 0) -> Frames:
    stored = np.load(from_github("yandex-research/heterophilous-graphs", f"data/{file}.npz"))
    columns = {"label": stored["node_labels"], "features": stored["node_features"].astype(np.float32)}
    for number in range(splits):
        masks = [stored["train_masks"][number], stored["val_masks"][number]]
        columns[f"split_{number}" if number else "split"] = np.select(masks, ["train", "valid"], "test")
    return _graph(stored["edges"], directed=file.endswith("directed"), **columns)


def _attributed(file: str, split: str | None = None) -> Frames:
    stored = np.load(from_github("EdisonLeeeee/GraphData", f"datasets/{file}.npz"), allow_pickle=True)
    columns = {"label": stored["node_label"], "features": stored["node_attr"].item().astype(np.float32).toarray()}
    if split:
        parts = np.load(from_github("LUOyk1999/tunedGNN", f"medium_graph/data/{split}_split.npz"))
        columns["split"] = np.empty(len(columns["label"]), object)
        for name, rows in parts.items():
            columns["split"][rows] = name
    return _graph(np.column_stack(stored["adj_matrix"].item().nonzero()), **columns)


def _reddit() -> Frames:
    archive = zipfile.ZipFile(from_github("pygod-team/data", "reddit.pt.zip"))
    with torch.serialization.safe_globals([Data, GlobalStorage]):
        data = torch.load(io.BytesIO(archive.read("reddit.pt")))
    return _graph(data.edge_index.numpy().T, label=data.y.long().numpy(), features=data.x.float().numpy())


def _airports() -> Frames:
    read = partial(from_github, "leoribeiro/struc2vec")
    labels = pd.read_csv(read("graph/labels-usa-airports.txt"), sep=" ").sort_values("node")
    return _graph(np.loadtxt(read("graph/usa-airports.edgelist")), id=labels.node, label=labels.label)


def _lastfm() -> Frames:
    edges, labels = (
        pd.read_csv(from_github("benedekrozemberczki/FEATHER", f"new_node_level_dataset/{part}/lastfm_asia_{part}.csv"))
        for part in ("edges", "target")
    )
    return _graph(edges.to_numpy(), id=labels.id, label=labels.target)


def _with_communities(file: str) -> Frames:
    """Each line of the second file lists the members of one community."""
    pairs = np.loadtxt(from_github("THUDM/ProNE", f"data/{file}.ungraph"), np.int64)
    labels = [[] for _ in range(pairs.max() + 1)]
    for community, line in enumerate(from_github("THUDM/ProNE", f"data/{file}.cmty")):
        for node in line.split():
            labels[int(node)].append(community)
    return _graph(pairs, labels=labels)


def _gowalla() -> Frames:
    train, test = (
        sparse.load_npz(from_github("jindeok/Turbo-CF", f"dataset/gowalla_{part}.npz")) for part in ("train", "test")
    )
    pairs, held_out = (np.column_stack(each.nonzero()) + np.array([0, train.shape[0]]) for each in (train, test))
    found = _graph(pairs, type=np.repeat(["user", "item"], train.shape))
    return found | {"test": pd.DataFrame(held_out, columns=["src", "dst"])}


def _facebook_pages() -> Frames:
    read = partial(from_github, "benedekrozemberczki/MUSAE")
    pages, edges = (pd.read_csv(read(f"input/{part}/facebook_{part}.csv")) for part in ("target", "edges"))
    return _graph(edges.to_numpy(), id=pages.id, text=pages.page_name, label=pages.page_type)


def _over_time(edges: IO[bytes], labels: IO[bytes]) -> Frames:
    """Each edge has the `time` of its first row."""
    rows = pd.read_csv(edges, sep=r"\s+", names=["src", "dst", "time"]).query("src != dst")
    rows[["src", "dst"]] = np.sort(rows[["src", "dst"]])
    nodes = pd.read_csv(labels, sep=r"\s+", names=["id", "label"])
    return {"edges": rows.groupby(["src", "dst"], as_index=False)["time"].min(), "nodes": nodes}


def _patents_over_time() -> Frames:
    read = partial(from_github, "MGitHubL/Deep-Temporal-Graph-Clustering")
    return _over_time(read("data/patent/patent.txt"), read("data/patent/node2label.txt"))


def _dblp_over_time() -> Frames:
    with zipfile.ZipFile(from_github("MGitHubL/MNCI", "data/dblp/dblp.zip")) as archive:
        return _over_time(archive.open("dblp.txt"), archive.open("node2label.txt"))


def _debian() -> Frames:
    """From the package lists of the machine's own Debian."""
    entries = subprocess.check_output(["apt-cache", "dumpavail"], text=True).strip().split("\n\n")
    packages = pd.DataFrame(dict(re.findall(r"^([\w-]+): (.*)", entry, re.MULTILINE)) for entry in entries)
    packages = packages[packages.Section.isin(_SECTIONS)].drop_duplicates("Package").sort_values("Package")
    rows = {name: row for row, name in enumerate(packages.Package)}
    related = packages[["Depends", "Recommends", "Suggests"]].fillna("").agg(",".join, axis=1)
    pairs = [
        (row, rows[name])
        for row, text in enumerate(related)
        for name in re.findall(r"(?:^|[,|])\s*([\w.+-]+)", text)
        if name in rows
    ]
    return _graph(np.array(pairs), text=packages.Description, label=packages.Section)


def _for_links(file: str) -> Frames:
    matrix = loadmat(from_github("muhanzhang/SEAL", f"MATLAB/data/{file}.mat"))["net"]
    return {"edges": _graph(np.column_stack(matrix.nonzero()))["edges"]}


def _log(folder: str) -> Frames:
    """Return a directed log with all its repeats and self-loops. Its times are in seconds."""
    rows = pd.read_csv(from_github("evaasun/STG", f"processed_data/{folder}/ml_{folder}.csv"))
    return {"edges": pd.DataFrame({"src": rows["u"], "dst": rows["i"], "time": rows["ts"].astype(float)})}


GRAPHS: dict[str, Callable[[], Frames]] = {
    "actor": partial(_heterophilous, "actor"),
    "cornell": partial(_heterophilous, "cornell"),
    "tolokers": partial(_heterophilous, "tolokers", 1),
    "minesweeper": partial(_heterophilous, "minesweeper", 10),
    "chameleon-directed": partial(_heterophilous, "chameleon_filtered_directed", 10),
    "amazon-photo": partial(_attributed, "amazon_photo", "amazon-photo"),
    "coauthor-cs": partial(_attributed, "coauthor_cs", "coauthor-cs"),
    "flickr-attributed": partial(_attributed, "flickr"),
    "reddit-banned": _reddit,
    "airports-usa": _airports,
    "lastfm-asia": _lastfm,
    "ppi": partial(_with_communities, "PPI"),
    "dblp-prone": partial(_with_communities, "dblp"),
    "gowalla": _gowalla,
    "facebook-pages": _facebook_pages,
    "debian": _debian,
    "patents-over-time": _patents_over_time,
    "dblp-over-time": _dblp_over_time,
    "uci-messages": partial(_log, "uci"),
    "enron": partial(_log, "enron"),
    **{
        file.lower(): partial(_for_links, file)
        for file in ("USAir", "NS", "PB", "Yeast", "Celegans", "Power", "Router", "Ecoli")
    },
}
