"""Random graphs in which only the types of the edges carry the label, each with the best score that is possible."""

from typing import NamedTuple

import numpy as np
import pandas as pd

TEST_SHARE = 0.4


class TypedGraph(NamedTuple):
    """A generated graph, with every label and the nodes whose labels are hidden."""

    edges: pd.DataFrame
    labels: np.ndarray
    is_test: np.ndarray
    directed: bool
    best_guesses: np.ndarray  # the most probable class of each node, given the true model and the known labels

    @property
    def nodes(self) -> pd.DataFrame:
        return pd.DataFrame({"id": np.arange(len(self.labels)), "label": np.where(self.is_test, np.nan, self.labels)})

    def accuracy(self, guesses: np.ndarray) -> float:
        return float((guesses == self.labels)[self.is_test].mean())


def types_follow_sources(nodes: int, types: int, seed: int = 0) -> TypedGraph:
    """Each node has six edges to random nodes, and draws their types from a distribution that its class sets."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=nodes)
    chances = np.where(np.arange(types) % 3 == np.arange(3)[:, None], 3.0, 1.0)
    chances /= chances.sum(axis=1, keepdims=True)
    sources = np.repeat(np.arange(nodes), 6)
    targets = (sources + random.integers(1, nodes, len(sources))) % nodes
    kinds = (random.random((len(sources), 1)) > chances.cumsum(axis=1)[labels[sources]]).sum(axis=1)
    best = np.log(chances).T[kinds].reshape(nodes, 6, 3).sum(axis=1).argmax(axis=1)
    edges = pd.DataFrame({"src": sources, "dst": targets, "type": kinds})
    return TypedGraph(edges, labels, random.random(nodes) < TEST_SHARE, True, best)


def types_follow_pairs(nodes: int, seed: int = 0, truthful: float = 0.8) -> TypedGraph:
    """Edges join random nodes. An edge's type says, mostly truthfully, whether its ends are of one of two classes.

    The best guesses come from belief propagation, which is exact in the limit of a large sparse random graph.
    """
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=nodes)
    is_test = random.random(nodes) < TEST_SHARE
    sources = random.integers(nodes, size=3 * nodes)
    targets = (sources + random.integers(1, nodes, len(sources))) % nodes
    says_same = (labels[sources] == labels[targets]) == (random.random(len(sources)) < truthful)
    senders = np.concatenate([sources, targets])
    receivers = np.concatenate([targets, sources])
    coupling = np.tile(np.where(says_same, 1, -1), 2) * (2 * truthful - 1)
    evidence = beliefs = np.where(is_test, 0, 100.0 * (2 * labels - 1))
    messages = np.zeros(len(senders))
    for _ in range(30):
        messages = np.arctanh(coupling * np.tanh(beliefs[senders] - np.roll(messages, len(sources))))
        beliefs = evidence + np.bincount(receivers, messages, nodes)
    edges = pd.DataFrame({"src": sources, "dst": targets, "type": np.where(says_same, "agrees", "disputes")})
    return TypedGraph(edges, labels, is_test, False, (beliefs > 0).astype(int))
