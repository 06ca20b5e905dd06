"""Running all the neural layers of a propagation over a stored graph, after training them if it asks for that."""

from graphops.embedding.expression import Propagation
from graphops.embedding.neural.layer import run_layer
from graphops.embedding.neural.sharded_layer import ShardedSteps
from graphops.embedding.neural.training import train
from graphops.embedding.passes import TrainedLayers
from graphops.embedding.source import Input
from graphops.runtime.units import Plan
from graphops.sampling.plan import Context


def neural_layers(
    context: Context, propagation: Propagation, start: Input, depth: int
) -> Plan[tuple[list[Input], TrainedLayers | None]]:
    """Return the stored outputs of layers 0 to `depth`, and the trained weights, or None if there is no training."""
    trained = (yield from train(context, propagation, start)) if propagation.train else None
    layers = [start]
    for number in range(1, depth + 1):
        steps = ShardedSteps(context, propagation, number, trained.checkpoint if trained else None)
        layers.append((yield from run_layer(propagation, steps, layers[-1])))
    return layers, trained
