"""Opening a saved model, and applying it to new nodes without embedding the whole graph again.

A new node's vector is estimated by the *shortcut*, a linear map from its features and its neighbours' mean vector (see
`predict.shortcut`). `_kept` is the loaded model of the last full run, and `_chain` adds the updates since.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.embedding.inputs.scaled import scaled_rows
from graphops.errors import InputError
from graphops.graph import Shard
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.model.fragment import Fragment, read_fragment
from graphops.model.inputs import predictor_inputs
from graphops.model.saved_predictor import SavedPredictor
from graphops.model.search import nearest_old_nodes
from graphops.predict.neighbourhood import neighbour_means
from graphops.predict.saved_rows import PASSED_ON, VECTORS, vectors_in
from graphops.predict.shortcut import shortcut_vectors
from graphops.predict.stack import under
from graphops.runtime.chain import ModelChain
from graphops.runtime.recipe import RECIPE, RECIPE_FOLDER

PLACING_PASSES = 3  # a new node up to this many edges from an old one gets its vector from its neighbours; a judgement


@dataclass(frozen=True)
class _NewNodes:
    """The new nodes of a fragment, with their estimated vectors and their scaled features in full and reduced form."""

    fragment: Fragment
    new: np.ndarray  # their positions in the fragment
    vectors: np.ndarray
    is_reached: np.ndarray  # whether each has a short path from an old node
    own: np.ndarray
    brief: np.ndarray

    def ids(self) -> dict[str, pa.Array]:
        return self.fragment.graph.id_columns(self.fragment.graph.take_ids(self.new))


class SavedModel:
    """The saved model in a run's output folder. That of an update includes the runs that it builds on."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._root = Location.of(folder)
        if not (self._root / RECIPE_FOLDER).exists():
            raise InputError(f"{self._root} holds no saved model. Give the output folder of a run")
        self._chain = ModelChain.open(self._root)
        self._kept = self._chain.base

    @property
    def recipe(self) -> str:
        """The path or URI of the model's `recipe.yaml`."""
        return (self._root / RECIPE).uri

    @property
    def is_of_tables(self) -> bool:
        """Whether it was fitted on linked tables, instead of on a graph."""
        return bool(self._kept.manifest.get("tables"))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copy the model to a folder from which `load`, `graphops apply` and `graphops run` can use it."""
        target = Location.of(folder)
        if (target / RECIPE).exists() or (target / RECIPE_FOLDER).files():
            raise InputError(f"{target} holds a model already. Choose another folder")
        self._chain.copy_to(target / RECIPE_FOLDER)
        with (self._kept.folder.parent / RECIPE).open() as source, (target / RECIPE).create() as sink:
            sink.upload(source)


class Model(SavedModel):
    """Computes vectors, predictions and neighbours for new nodes from their edges and columns. Old nodes do not change.

    Each method takes the new edges, and the new rows of the node table if the model uses any, as paths or as frames.
    A node with no path to an old one is answered from its columns, or by the prior, and has `fallback` set.

    Examples:
        >>> load("first").predict(pd.DataFrame({"src": [9001], "dst": [12]}))["fallback"].to_pylist()
        [False]
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(folder)
        kept = self._kept
        if self.is_of_tables:
            raise InputError(f"{self._root} was fitted on linked tables. Open it with graphops_workflows.load")
        if (vectors := self._chain.rows(VECTORS)) is None:
            cause = "was written by an earlier release" if kept.manifest["format"] < 2 else "ran with `save: none`"
            raise InputError(f"{self._root} {cause}, and has no rows to look old nodes up in. Run its recipe once")
        if kept.manifest.get("reads_types"):
            raise InputError(
                f"the vectors in {self._root} tell the types of edges apart, which new nodes alone cannot reproduce. "
                "Run its recipe on the whole graph instead"
            )
        if not kept.has("shortcut/"):
            raise InputError(f"the vectors in {self._root} are too wide to place new nodes. Run its recipe instead")
        self._vectors = vectors
        self._passed_on = self._chain.rows(PASSED_ON)
        self._arrays = kept.arrays("")
        self.name: str = kept.manifest["name"]
        self._predictor = SavedPredictor(kept) if kept.manifest["predictor"] else None
        if self._predictor:
            self._predictor.warm_up()

    def transform(self, edges: Any, nodes: Any = None) -> pa.Table:
        """Return the new nodes' `id`, `embedding` and `fallback`. The vectors are in the space of the saved ones."""
        return self._embeddings(self._embed_new_nodes(edges, nodes))

    def predict(self, edges: Any, nodes: Any = None) -> pa.Table:
        """Return the new nodes' predictions, with the columns of the output `predictions/` and `fallback`."""
        if not self._kept.manifest["predictor"]:
            raise InputError("the model has no predictor. Run its recipe once, with `predict: true`")
        return self._predictions(self._embed_new_nodes(edges, nodes))

    def neighbours(self, edges: Any, nodes: Any = None) -> pa.Table:
        """Return the best old nodes for each new one, as in `neighbours/`. This reads all the old vectors."""
        if not self._kept.manifest["neighbours"]:
            raise InputError("the model makes no lists. Run its job with `neighbours: true`")
        return self._neighbours(self._embed_new_nodes(edges, nodes))

    def outputs(self, edges: Any, nodes: Any = None) -> dict[str, pa.Table]:
        """Return every output that the model's run wrote, for the new nodes, by the name of its folder."""
        embedded = self._embed_new_nodes(edges, nodes)
        manifest = self._kept.manifest
        tables = {f"embeddings/{self.name}": self._embeddings(embedded)}
        if manifest["predictor"]:
            tables["predictions"] = self._predictions(embedded)
        if manifest["neighbours"]:
            tables["neighbours"] = self._neighbours(embedded)
        return tables

    def _embed_new_nodes(self, edges: Any, nodes: Any) -> _NewNodes:
        """Read the new rows, and estimate the new nodes' vectors, spreading outward from the old nodes."""
        fragment = read_fragment(self._kept, edges, nodes)
        is_old, rows = self._vectors.find(fragment.keys)
        new = np.flatnonzero(~is_old)
        shortcut = under("shortcut/", self._arrays)
        own, brief = self._own_columns(fragment, new, fragment.relations[0].take(new))
        incoming = fragment.edges_in(self._kept.manifest.get("direction", "incoming")).take(new)
        vectors = np.zeros((len(is_old), rows["vector"].shape[1]), np.float32)
        is_known = is_old.copy()
        vectors[is_old] = vectors_in(rows)
        # Further passes are needed only if some new nodes have new neighbours.
        for _ in range(PLACING_PASSES if (~is_old[incoming.indices]).any() else 1):
            usable = incoming.keep(is_known[incoming.indices])
            means = neighbour_means(usable, vectors)
            is_reached = usable.degrees > 0
            vectors[new] = shortcut_vectors(shortcut, own, means, incoming.degrees, is_reached)
            is_known[new] = is_reached
        return _NewNodes(fragment, new, vectors[new], is_known[new], own, brief)

    def _own_columns(self, fragment: Fragment, new: np.ndarray, incoming: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Return the new nodes' scaled features, in full and in reduced form."""
        if not (fragment.graph.features and under("own/", self._arrays)):
            return np.empty((len(new), 0), np.float32), np.empty((len(new), 0), np.float32)
        features = fragment.graph.features.open().rows(new)
        scale = self._kept.manifest["log_degree"]
        full, brief = (under(f"own/{form}/", self._arrays) for form in ("full", "brief"))
        return scaled_rows(features, full, incoming.degrees, scale), scaled_rows(
            features, brief, incoming.degrees, scale
        )

    def _embeddings(self, embedded: _NewNodes) -> pa.Table:
        columns = {"embedding": as_lists(embedded.vectors), "fallback": pa.array(~embedded.is_reached)}
        return pa.table(embedded.ids() | columns, metadata={"similarity": self._kept.manifest["similarity"]})

    def _predictions(self, embedded: _NewNodes) -> pa.Table:
        assert self._predictor
        layout = self._predictor.layout
        x, has_neighbour = predictor_inputs(
            layout, self._passed_on, embedded.fragment, embedded.new, (embedded.vectors, embedded.own, embedded.brief)
        )
        is_fallback = ~(embedded.is_reached | has_neighbour)
        features = embedded.fragment.graph.features
        table = self._predictor.predictions(
            embedded.ids(),
            x,
            is_unknown=None if layout.own else is_fallback,
            encoded=features.open().rows(embedded.new) if features else None,
        )
        return table.append_column("fallback", pa.array(is_fallback))

    def _neighbours(self, embedded: _NewNodes) -> pa.Table:
        (old,) = self._vectors.stores  # a job with lists is always recomputed, so its chain has no layers
        return nearest_old_nodes(
            self._kept, old, embedded.fragment, embedded.new, embedded.vectors, ~embedded.is_reached
        )
