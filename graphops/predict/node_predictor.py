"""A graph's fitted predictors: one model without each fold's labels, and a final one with all labels.

Each model is a `Stack`, which is a calibrated blend of predictors, and is stored in a file called a bundle.
"""

from dataclasses import dataclass

import numpy as np

from graphops.io.labels import Target
from graphops.matrix.arrays import Array, all_on_host, take_rows
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads.blending import MAIN
from graphops.predict.inputs import InputReader, Inputs
from graphops.predict.messages import Labels
from graphops.predict.predictors import PREDICTORS
from graphops.predict.stack import Stack, Trial, stored_on, under
from graphops.runtime.bundle import Bundle, BundleRef

# The prefixes, among a model's arrays, of the baseline that reads only the nodes' own columns, and of a fold's
# predictions for its own rows.
OWN_COLUMNS = "own/"
OUT_OF_FOLD = "tried/"


@dataclass(frozen=True)
class Models:
    """Handles to the folds' models and the final one, with all that they need to predict for one graph's nodes."""

    key: str  # identifies these models in the names of scratch folders
    target: Target
    folds: Folds
    inputs: Inputs
    labels: Labels
    stacks: tuple[BundleRef, ...]  # each model's `main/` stack, and any baseline stack of `own/` features
    beliefs: tuple[BundleRef, ...] = ()  # each model's simple predictor of unseen labels; see `messages.py`

    def open(self, part: str = MAIN) -> "NodePredictor":
        return NodePredictor(self, part)

    def out_of_fold(self, known: ExampleArrays, part: str, *, with_last_blend: bool = False) -> np.ndarray:
        """Return each training row's prediction from the model of its own fold, which did not see its label.

        `part` is the prefix of the stack to use. With `with_last_blend`, that model's predictors are combined with the
        final model's weights instead of its own.
        """
        output = np.empty((len(known["keys"]), self.target.columns), np.float32)
        models = self.folds.answered_by(known)
        *stacks, last = (Stack(Bundle(ref).arrays(part), self.target.kind) for ref in self.stacks)
        for model, stack in enumerate(stacks):
            blend = stack.with_blend_of(last) if with_last_blend else stack
            output[models == model] = blend.blended(stored_trial(Bundle(self.stacks[model]), part).logits)
        return output


class NodePredictor:
    """Predicts for nodes on a worker, giving each node to the model that did not see its label."""

    def __init__(self, models: Models, part: str) -> None:
        self._models = models
        self.reader = InputReader(models.inputs)
        self.stacks = [Stack(stored_on(self.reader.device, ref, part), models.target.kind) for ref in models.stacks]

    def rows(self, nodes: np.ndarray, label_free: Array) -> list[tuple[np.ndarray, Array, Stack]]:
        """Group `nodes` by their model, and return each group's positions, full features and stack."""
        models = self._models.folds.answered_by(self._models.labels(nodes))
        by_model = [(np.flatnonzero(models == model), model) for model in np.unique(models).tolist()]
        return [
            (positions, self.reader.complete(take_rows(label_free, positions), nodes[positions], i), self.stacks[i])
            for positions, i in by_model
        ]

    def __call__(self, nodes: np.ndarray, label_free: Array) -> np.ndarray:
        output = np.empty((len(nodes), self._models.target.columns), np.float32)
        groups = self.rows(nodes, label_free)
        for (positions, _, _), answers in zip(groups, all_on_host(stack(x) for _, x, stack in groups), strict=True):
            output[positions] = answers
        return output


def stored_trial(bundle: Bundle, part: str) -> Trial:
    """Load the predictions that the members of a fold's stack made for that fold's rows."""
    tried = bundle.arrays(OUT_OF_FOLD + part)
    arrays = bundle.arrays(part)
    logits = {kind.name: tried[kind.name] for kind in PREDICTORS if kind.name in tried}
    return Trial(logits, tried["y"], {name: int(under(f"{name}/", arrays)["iterations"][0]) for name in logits})
