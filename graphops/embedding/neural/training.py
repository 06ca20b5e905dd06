"""Training as a chain of units, each of which writes a checkpoint from which an interrupted run can resume."""

from functools import partial

from graphops.embedding.expression import Propagation
from graphops.embedding.passes import TrainedLayers
from graphops.embedding.source import Input
from graphops.graph import blocks
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import USUAL_HOLDINGS, Plan, Unit, run_unit
from graphops.sampling.plan import Context


def train(context: Context, propagation: Propagation, start: Input) -> Plan[TrainedLayers]:
    """Train a propagation's weights on the input features `start`, unless a saved model already has them."""
    settings = propagation.train
    assert settings
    is_supervised = settings.objective == "supervised"
    if propagation in context.fits:
        return TrainedLayers(context.fits[propagation], (), propagation.trained_depth, is_supervised)
    folder = context.workspace.folder("train", context.graph, propagation)
    weight_count = sum(propagation.width(i) * propagation.width(i + 1) for i in range(propagation.trained_depth))
    holds = USUAL_HOLDINGS + 24 * context.graph.nodes + 48 * weight_count
    checkpoint = None
    losses = []
    for steps in blocks(0, settings.steps, settings.checkpoint_steps):
        work = partial(_train_steps, context, propagation, start, checkpoint, range(steps.start, steps.stop))
        unit = Unit(
            folder / f"step-{steps.stop}.json", work, on_actor=True, holds=holds, disk=12 * weight_count, expected=0.0
        )
        receipt = yield from run_unit(unit)
        checkpoint = receipt.ref
        losses.append(receipt.info)
    assert checkpoint
    return TrainedLayers(checkpoint, tuple(losses), propagation.trained_depth, is_supervised)


def _train_steps(
    context: Context, propagation: Propagation, start: Input, last: BundleRef | None, steps: range, writer: BundleWriter
) -> float:
    """Take some steps from the checkpoint `last`, write a new checkpoint, and return the mean loss."""
    from graphops.embedding.neural.trainer import Trainer

    source = start.open(context.graph, context.workspace.seed)
    trainer = Trainer(propagation, source, context.graph, context.workspace, Bundle(last).arrays() if last else None)
    loss = trainer.run(steps)
    for name, values in trainer.checkpoint().items():
        writer.add(name, values)
    return loss
