"""Training as a chain of units, each of which is a checkpoint."""

from typing import Any

import torch

from graphops.embedding.features import InputMatrix
from graphops.embedding.kernels import require_device
from graphops.errors import InputError
from graphops.graph import blocks
from graphops.io.store import Bundle, BundleRef, BundleWriter, Plan, Unit, stage_folder
from graphops.metrics.sampling import default_split
from graphops.nn.training import Supervision, Trainer
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.slabs import Source


def train(context: Context, source: Source) -> Plan[tuple[BundleRef, list[float]]]:
    """The last checkpoint, and the mean loss up to each."""
    settings, folder = source.resolved.candidate.train, stage_folder(context.scratch, "train", source.key)
    assert settings
    checkpoint, losses = None, []
    for steps in blocks(0, settings.steps, settings.checkpoint_steps):
        arguments = (source, checkpoint, range(steps.start, steps.stop), context.job.resources.device)
        (receipt,) = yield [Unit(folder / f"step-{steps.stop}.json", _train_steps, arguments, on_actor=True)]
        checkpoint = receipt.ref
        losses.append(receipt.info["loss"])
    assert checkpoint
    return checkpoint, losses


def load_parameters(checkpoint: BundleRef) -> dict[str, torch.Tensor]:
    bundle = Bundle(checkpoint)
    return {name: torch.tensor(bundle.array(name)) for name in bundle.index if not name.startswith("adam/")}


def _train_steps(
    writer: BundleWriter, source: Source, last: BundleRef | None, steps: range, device: str
) -> dict[str, Any]:
    graph, resolved, supervision = source.graph, source.resolved, None
    inputs = graph.inputs(with_features=resolved.candidate.uses_features)
    if resolved.candidate.is_supervised:
        if not graph.target:
            raise InputError("supervised training needs labels, and the graph has none")
        split = graph.column("split") if graph.has_split else default_split(inputs.keys, resolved.seed)
        supervision = Supervision.of(graph.column("labels"), graph.target.kind, split)
    bundle = Bundle(last) if last else None
    checkpoint = {name: bundle.array(name) for name in bundle.index} if bundle else None
    trainer = Trainer(
        resolved, InputMatrix(resolved, inputs), graph.adjacency(), supervision, require_device(device), checkpoint
    )
    loss = trainer.run(steps)
    for name, values in trainer.checkpoint().items():
        writer.add(name, values)
    return {"loss": loss}
