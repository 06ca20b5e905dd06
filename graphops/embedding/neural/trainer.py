"""Minibatch training of a candidate's weights, by skip-gram with negative sampling or on node labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from graphops.embedding.expression import Propagation
from graphops.embedding.neural import model
from graphops.embedding.neural.neighbourhoods import NeighbourSampler
from graphops.embedding.operators import operator_for
from graphops.errors import InputError
from graphops.graph import TRAIN, Table2D, TargetKind, is_labelled
from graphops.hashing import generator
from graphops.matrix.devices import in_fixed_order, require_device, to_tensor
from graphops.partition.stored import StoredGraph
from graphops.runtime.workspace import Workspace
from graphops.sampling.draws import default_split
from graphops.scoring.mlp import target_loss

# The skip-gram logit is scale · (cosine − offset), with values that are judgements. Inner products would not do: after
# a ReLU they cannot be negative, so the loss would fall fastest by switching units off.
_LOGIT_SCALE = 10.0
_COSINE_OFFSET = 0.5

Checkpoint = dict[str, np.ndarray]  # the parameters, and Adam's state under "adam/<parameter>/<name>"


@dataclass(frozen=True)
class Supervision:
    """The labelled training nodes, for supervised training."""

    nodes: np.ndarray
    labels: np.ndarray
    kind: TargetKind
    columns: int

    @staticmethod
    def of(graph: StoredGraph, seed: int) -> "Supervision":
        if not graph.target:
            raise InputError("supervised training needs labels, and the graph has none")
        labels = graph.column("labels")
        split = graph.column("split") if graph.has_split else default_split(graph.column("keys"), seed)
        nodes = np.flatnonzero(is_labelled(labels) & (split == TRAIN))
        if not len(nodes):
            raise InputError("supervised training needs labelled training nodes, and the graph has none")
        return Supervision(nodes, labels[nodes], graph.target.kind, graph.target.columns)


class Trainer:
    """Trains a propagation's weights with Adam, from the start or from a checkpoint.

    Each step's randomness depends only on the seed and the step's number, so resuming does not change the result.
    """

    def __init__(
        self,
        propagation: Propagation,
        source: Table2D,
        graph: StoredGraph,
        workspace: Workspace,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        assert propagation.train
        self._propagation = propagation
        self._settings = propagation.train
        self._source = source
        self._seed = workspace.seed
        self._device = device = require_device(workspace.device)
        self._sampler = NeighbourSampler(graph.adjacency())
        self._supervision = Supervision.of(graph, self._seed) if self._settings.objective == "supervised" else None
        if not (self._supervision or self._sampler.edge_count):
            raise InputError("skip-gram training needs edges, and none is left")
        has_loops = propagation.attention and propagation.attention.has_loops
        self._operator = None if has_loops else operator_for(propagation, graph.adjacency(), graph.nodes)
        outputs = self._supervision.columns if self._supervision else None
        initial = model.initial_parameters(propagation, outputs, self._seed)
        self.parameters = {
            name: (torch.tensor(checkpoint[name]) if checkpoint else value).to(device).requires_grad_()
            for name, value in initial.items()
        }
        self._optimiser = torch.optim.Adam(
            self.parameters.values(), self._settings.learning_rate, weight_decay=self._settings.weight_decay, fused=True
        )
        for name, value in (checkpoint or {}).items():
            if name.startswith("adam/"):
                _, parameter, moment = name.split("/")
                self._optimiser.state[self.parameters[parameter]][moment] = torch.tensor(value, device=device)

    def run(self, steps: range) -> float:
        """Take the given training steps, and return their mean loss."""
        total = 0.0
        for step in steps:
            self._optimiser.zero_grad()
            with in_fixed_order(self._device):
                loss = self._loss(generator(self._seed, "train", step))
                if not loss.isfinite():
                    raise InputError(f"the training loss is not finite at step {step}; lower train.learning_rate")
                loss.backward()
            self._optimiser.step()
            total += loss.item()
        return total / len(steps)

    def checkpoint(self) -> Checkpoint:
        """Return a copy of the parameters and of the optimiser's state."""
        tensors = dict(self.parameters)
        for name, parameter in self.parameters.items():
            tensors |= {f"adam/{name}/{moment}": value for moment, value in self._optimiser.state[parameter].items()}
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}

    def embed(self, nodes: np.ndarray, random: np.random.Generator, dropout: model.Dropout) -> Tensor:
        """Return the embeddings of `nodes`, which may repeat, from freshly sampled neighbourhoods."""
        distinct, positions = np.unique(nodes, return_inverse=True)
        hops = self._sampler.hops(distinct, self._propagation.trained_depth, self._settings.fanout, random)
        h = to_tensor(self._source[hops[0].sources, slice(None)], self._device)
        h = model.forward(self._propagation, self.parameters, self._operator, h, hops, dropout)
        return h.index_select(0, to_tensor(positions, self._device))

    def _loss(self, random: np.random.Generator) -> Tensor:
        settings = self._settings
        size = self._settings.batch_size

        def dropout(h: Tensor) -> Tensor:
            kept = random.random(h.shape, np.float32) >= settings.dropout
            return h * to_tensor(kept, self._device) / (1 - settings.dropout)

        if supervision := self._supervision:
            chosen = random.integers(len(supervision.nodes), size=size)
            output = model.classify(self.parameters, self.embed(supervision.nodes[chosen], random, dropout), dropout)
            return target_loss(supervision.kind, output, to_tensor(supervision.labels[chosen], self._device).float())
        negative_nodes = random.integers(self._source.shape[0], size=max(size, settings.negatives))
        h = self.embed(np.concatenate([*self._sampler.edges(size, random), negative_nodes]), random, dropout)
        neighbours, centres, negatives = normalize(h).tensor_split([size, 2 * size])
        linked = logsigmoid(_LOGIT_SCALE * ((centres * neighbours).sum(dim=1) - _COSINE_OFFSET))
        # The batch shares its negatives, which saves sampling a neighbourhood for each.
        unlinked = logsigmoid(_LOGIT_SCALE * (_COSINE_OFFSET - centres @ negatives.T))
        return -(linked.mean() + settings.negatives * unlinked.mean())
