"""Label propagation as features: each node sends its label if a model may see it, and otherwise a belief.

A belief is a simple model's prediction of the node's label. A node's message is what it sends, and the means of the
messages over one and two hops become features. Each fold's model gets its own messages, so that no label reaches its
own prediction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphops.embedding.passes import RowPass
from graphops.graph import TEST, TargetKind
from graphops.hashing import generator
from graphops.io.labels import Target, unlabelled_rows
from graphops.io.location import Location
from graphops.matrix.arrays import Array, cast, index_for, namespace, to_device_of
from graphops.partition.stored import StoredGraph
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads import BlendingHead
from graphops.predict.inputs import InputReader, Inputs
from graphops.predict.neighbourhood import spread
from graphops.predict.predictors import PREDICTORS, Arrays, Examples, Role
from graphops.predict.stack import Stack, stored_on
from graphops.runtime.bundle import BundleRef
from graphops.runtime.units import Plan
from graphops.sampling.plan import Context
from graphops.scoring.calibration import labels_as_matrix

BELIEF = "belief/"  # the prefix of the linear model of beliefs among a model's arrays
_CLIP = 4.0  # real labels are clipped at this many standard deviations; a judgement


@dataclass(frozen=True)
class GraphLabels:
    """Looks up the labels that may be trained on. With a split, test labels and those outside it are hidden."""

    graph: StoredGraph

    def __call__(self, nodes: np.ndarray) -> ExampleArrays:
        graph = self.graph
        assert graph.target
        labels = graph.take("labels", nodes)
        if graph.has_split:
            split = graph.take("split", nodes)
            is_hidden = (split == TEST) | (split < 0)
            labels[is_hidden] = unlabelled_rows(graph.target, int(is_hidden.sum()))
        return {"keys": graph.take("keys", nodes), "labels": labels}


Labels = Callable[[np.ndarray], ExampleArrays]


def fit_belief(head: BlendingHead, examples: Examples, width: int) -> dict[str, np.ndarray]:
    """Fit the linear model of beliefs, and the encoding of labels as `width` columns.

    The model reads only a few features, none of which depends on a label, so a node's label cannot leak back through
    its neighbours. Labels with more columns than `width` are encoded by a random projection.
    """
    narrow = replace(examples, roles=np.where(examples.roles & Role.NARROW, Role.AROUND | Role.NARROW, 0))
    y = labels_as_matrix(examples.y, examples.columns)
    _, scaling = head.standardise(examples)
    projection = np.eye(examples.columns)[:, -width:]  # of two classes, one column is enough
    if examples.columns > max(width, 2):
        projection = generator(0, "labels").standard_normal((examples.columns, width)) / width**0.5
    encoding = {
        "code/mean": y.mean(axis=0, dtype=np.float64),
        "code/matrix": projection / scaling["scale"][:, None],
    }
    return {**head.tune(narrow, [PREDICTORS["linear"]()]).arrays, **encoding}


def messages_of(belief: Arrays, kind: TargetKind, x: Array, labels: np.ndarray, is_sent: np.ndarray) -> Array:
    """Return each node's message: its encoded label or zeros, the flag `is_sent`, and its label or else its belief."""
    values = Stack(belief, kind)(x)
    sent = to_device_of(is_sent[:, None], x)
    values[index_for(x, is_sent)] = cast(to_device_of(labels_as_matrix(labels[is_sent], values.shape[1]), x), "float32")
    encoded = ((values - to_device_of(belief["code/mean"], x)) @ to_device_of(belief["code/matrix"], x)).clip(
        -_CLIP, _CLIP
    )
    return cast(namespace(x).hstack([encoded * sent, sent, encoded]), "float32")


def with_messages(
    context: Context,
    folder: Location,
    inputs: Inputs,
    *,
    target: Target,
    labels: Labels,
    folds: Folds,
    beliefs: Sequence[BundleRef],
) -> Plan[Inputs]:
    """Return `inputs` with every model's messages computed, and averaged over one and two hops."""
    width = inputs.layout.message_width * len(folds.models)
    open_rows = partial(_open_messages, inputs, target.kind, labels, folds, beliefs)
    rows = RowPass(context, open_rows, width, inputs.layout.width + target.columns)
    sent = yield from rows.stored_in(context.workspace.beside_embedding(folder, rows.size))
    return replace(inputs, messages=(yield from spread(context, sent, inputs.around.relations)))


def _open_messages(
    inputs: Inputs, kind: TargetKind, labels: Labels, folds: Folds, beliefs: Sequence[BundleRef]
) -> Callable[[slice], Array]:
    reader = InputReader(inputs)
    fitted = [stored_on(reader.device, ref, BELIEF) for ref in beliefs]

    def of_rows(rows: slice) -> Array:
        x = reader.label_free(rows, with_embedding=False)
        example_arrays = labels(np.arange(rows.start, rows.stop))
        by_model = (
            messages_of(fitted[i], kind, x, example_arrays["labels"], folds.known_to(example_arrays, i))
            for i in folds.models
        )
        return namespace(x).hstack(list(by_model))

    return of_rows
