"""Which labels each model may know.

There is a model for each fold, which knows none of that fold's labels, and a last one that knows all. A labelled node
is answered by the model of its own fold, and any other by the last. So no label reaches its own prediction.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphops.graph import is_labelled
from graphops.hashing import node_hash

_MANY_LABELS = 2000  # past this, a third less to learn from costs less than two more models would

Known = Mapping[str, np.ndarray]  # of some nodes: their `keys`, and the `labels` that may be learnt from


@dataclass(frozen=True)
class Folds:
    count: int
    seed: int

    @staticmethod
    def for_labels(labels: int, seed: int) -> "Folds":
        return Folds(3 if labels > _MANY_LABELS else 5, seed)

    @property
    def models(self) -> range:
        return range(self.count + 1)

    def answered_by(self, known: Known) -> np.ndarray:
        own = (node_hash(known["keys"], self.seed, "folds") % np.uint64(self.count)).astype(int)
        return np.where(is_labelled(known["labels"]), own, self.count)

    def known_to(self, known: Known, model: int) -> np.ndarray:
        return is_labelled(known["labels"]) & (self.answered_by(known) != model)
