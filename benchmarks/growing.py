"""A generated graph with skewed degrees and planted communities, which grows by 1% each night."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

COUNTRIES = ("de", "fr", "jp", "us")
COUNTRY_SHARES = (0.1, 0.15, 0.25, 0.5)


@dataclass(frozen=True)
class GrowingGraph:
    """Each night brings 1% more nodes and 1% more edges. Half of the new edges start at the new nodes.

    Attributes:
        first_nodes: The number of nodes on night 0. Node ids count up from 0 in the order of arrival.
        classes: The number of communities. A node's label is its community.
        homophily: The share of the edges that are drawn within a community. The rest are drawn at random.
        edges_per_node: The number of edge rows for each node.
        labelled_share: The share of the nodes whose label the node table shows.
        features: The number of feature columns, which hold the community's centre plus noise.
        nights: The last night that can be asked for.
    """

    first_nodes: int = 5000
    classes: int = 5
    homophily: float = 0.45
    edges_per_node: int = 10
    labelled_share: float = 0.5
    features: int = 0
    nights: int = 10
    seed: int = 0

    def node_count(self, night: int) -> int:
        return self.first_nodes + night * (self.first_nodes // 100)

    @cached_property
    def all_nodes(self) -> pd.DataFrame:
        """Every node that will ever arrive, with its true label and whether the node table shows that label."""
        random = np.random.default_rng([self.seed, 0])
        count = self.node_count(self.nights)
        nodes = pd.DataFrame({"id": np.arange(count), "label": random.integers(self.classes, size=count)})
        nodes["is_labelled"] = random.random(count) < self.labelled_share
        nodes["popularity"] = np.minimum(random.pareto(2.0, count) + 1, 300)
        nodes["country"] = random.choice(COUNTRIES, count, p=COUNTRY_SHARES)
        if self.features:
            centres = random.normal(0, 0.4, (self.classes, self.features))
            values = centres[nodes["label"]] + random.normal(size=(count, self.features))
            nodes["features"] = list(values.astype(np.float32))
        return nodes

    def nodes(self, night: int) -> pd.DataFrame:
        """Return the node table as a user would have it on that night."""
        present = self.all_nodes[: self.node_count(night)]
        shown = present["label"].astype("Int64").where(present["is_labelled"])
        return present.assign(label=shown).drop(columns=["is_labelled", "popularity"])

    def edges(self, night: int) -> pd.DataFrame:
        """Return all edges that have arrived by that night."""
        return pd.concat(self._edges_by_night[: night + 1], ignore_index=True)

    def write(self, night: int, folder: Path) -> dict[str, str]:
        """Write that night's tables, and return their paths as the `graph` section of a job."""
        folder.mkdir(parents=True, exist_ok=True)
        paths = {name: str(folder / f"{name}.parquet") for name in ("edges", "nodes")}
        self.edges(night).to_parquet(paths["edges"], index=False)
        self.nodes(night).to_parquet(paths["nodes"], index=False)
        return paths

    @cached_property
    def _edges_by_night(self) -> list[pd.DataFrame]:
        return [self._new_edges(night) for night in range(self.nights + 1)]

    def _new_edges(self, night: int) -> pd.DataFrame:
        random = np.random.default_rng([self.seed, 1, night])
        present = np.arange(self.node_count(night))
        labels = self.all_nodes["label"].to_numpy()
        popularity = self.all_nodes["popularity"].to_numpy()

        def draw(among: np.ndarray, count: int) -> np.ndarray:
            return random.choice(among, count, p=popularity[among] / popularity[among].sum())

        if night:
            from_new_nodes = np.repeat(present[self.node_count(night - 1) :], self.edges_per_node // 2)
            sources = np.concatenate([from_new_nodes, draw(present, len(from_new_nodes))])
        else:
            sources = draw(present, self.first_nodes * self.edges_per_node)
        targets = draw(present, len(sources))
        stays_within = random.random(len(sources)) < self.homophily
        for label in range(self.classes):
            rows = stays_within & (labels[sources] == label)
            targets[rows] = draw(present[labels[present] == label], rows.sum())
        return pd.DataFrame({"src": sources, "dst": targets})
