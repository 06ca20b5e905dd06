"""Scoring: units map sampled rows to small summaries, and the driver reduces the planned units' receipts."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from graphops.embedding.kernels import require_device, to_tensor
from graphops.embedding.readout import true_values
from graphops.graph import TEST, blocks
from graphops.io.labels import Target
from graphops.io.store import BundleWriter, Plan, Unit, stage_folder
from graphops.metrics.communities import CommunityModel, modularity, nmi
from graphops.metrics.edges import NO_EDGES, score_pairs
from graphops.metrics.estimate import Measured, paired_difference
from graphops.metrics.probe import grade, probe
from graphops.metrics.recoverability import BatchScore, reduce_batches, score_batch
from graphops.nn.model import classify
from graphops.partition.stored import StoredGraph
from graphops.spec import Recoverability
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.embed import Embedded, ResultName
from graphops_workflows.stages.sample import BATCHES_IN_GROUP, CALIBRATION, LINKS, PAIRS, PROBE, Samples, batch_group
from graphops_workflows.stages.train import load_parameters

Scores = dict[ResultName, dict[str, Measured]]
NO_LABELS = "the graph has no labels"
_DEFAULT_COMMUNITIES = 16
_BEHIND_ERRORS, _BEHIND_GAIN = 4.0, 0.01  # a result stops being sampled when it trails the leader by both


def groups_to_score(context: Context, samples: Samples) -> list[str]:
    unneeded = {LINKS} if "communities" in context.metrics else {LINKS, CALIBRATION}
    return [group for group in samples.sizes if group not in unneeded]


def score_results(
    executor: Executor,
    context: Context,
    graph: StoredGraph,
    samples: Samples,
    embedded: Mapping[ResultName, Embedded],
    held_out: Mapping[ResultName, Embedded],
) -> Scores:
    scores: Scores = {name: {} for name in embedded}
    plans = [_other_metrics(context, graph, samples, embedded[name], held_out.get(name)) for name in embedded]
    if "recoverability" in context.metrics:
        plans.insert(0, _race(context, graph.target, samples, embedded))
    for found in executor.run_all(plans):
        for name, metrics in found.items():
            scores[name] |= metrics
    return scores


def _race(
    context: Context, target: Target | None, samples: Samples, embedded: Mapping[ResultName, Embedded]
) -> Plan[Scores]:
    """Doubles the batches of the results that could still win, until all that were drawn are used."""
    if samples.unscorable or not target:
        undefined = Measured.undefined(samples.unscorable or NO_LABELS)
        return {name: dict.fromkeys(("rho", "rho_null", "gain"), undefined) for name in embedded}
    settings, seed, device = context.job.recoverability, context.job.seed, context.job.resources.device
    batches: dict[ResultName, list[BatchScore]] = {name: [] for name in embedded}
    running, done, scores = list(embedded), 0, Scores()
    while done < samples.batch_groups:
        racing = settings.adaptive and settings.batches != "all" and len(running) > 1
        groups = range(done, min(max(2 * done, 1), samples.batch_groups) if racing else samples.batch_groups)
        work = [(name, group) for name in running for group in groups]
        receipts = yield [
            Unit(
                _folder(context, embedded[name], replace(settings, adaptive=True)) / f"{batch_group(group)}.json",
                _score_batches,
                (embedded[name], samples, group, target.columns, settings, seed, device),
                on_actor=True,
            )
            for name, group in work
        ]
        for (name, _), receipt in zip(work, receipts, strict=True):
            batches[name] += [BatchScore(**batch) for batch in receipt.info["batches"]]
        scores |= {name: reduce_batches(batches[name], samples.distinct) for name in running}
        running, done = _contenders(running, scores, embedded), groups.stop
    return scores


def _contenders(running: list[ResultName], scores: Scores, embedded: Mapping[ResultName, Embedded]) -> list[ResultName]:
    gains = {
        name: summaries
        for name in running
        if (summaries := scores[name]["gain"].summaries) is not None and not embedded[name].candidate.is_supervised
    }
    if not gains:
        return running
    leader = max(gains.values(), key=lambda summaries: summaries[:, 0].mean())
    leads = {name: paired_difference(leader, summaries) for name, summaries in gains.items()}
    behind = {
        name
        for name, lead in leads.items()
        if (lead.value or 0) > max(_BEHIND_ERRORS * (lead.stderr or 0), _BEHIND_GAIN)
    }
    return [name for name in running if name not in behind]


def _folder(context: Context, result: Embedded, *settings: Any) -> Any:
    return stage_folder(context.scratch, "score", result.key, context.job.seed, settings)


def _other_metrics(
    context: Context, graph: StoredGraph, samples: Samples, result: Embedded, held_out: Embedded | None
) -> Plan[Scores]:
    job, target, asked = context.job, graph.target, context.metrics
    work: list[tuple[Any, Embedded, tuple[Any, ...]]] = []
    if "reconstruction" in asked:
        work.append((_reconstruction, result, (job.reconstruction.similarity,)))
    if held_out:
        work.append((_link_prediction, held_out, (job.link_prediction.similarity,)))
    if "classification" in asked:
        work.append((_classification, result, (target, job.seed, job.resources.device)))
    if "communities" in asked:
        count = job.communities.count or (
            target.columns if target and target.kind == "classes" else _DEFAULT_COMMUNITIES
        )
        work.append((_communities, result, (target, count, graph.directed, job.seed)))
    if result.candidate.is_supervised and result.depth == result.candidate.depths[-1]:
        work.append((_supervised_model, result, (target,)))
    settings = (job.reconstruction, job.link_prediction, job.communities)
    receipts = yield [
        Unit(
            _folder(context, of, settings) / f"{function.__name__.lstrip('_')}.json",
            _measure,
            (function, of, samples, *arguments),
            on_actor=True,
        )
        for function, of, arguments in work
    ]
    metrics = {name: Measured.from_json(stored) for receipt in receipts for name, stored in receipt.info.items()}
    return {(result.candidate.name, result.depth): metrics}


def _score_batches(
    writer: BundleWriter,
    result: Embedded,
    samples: Samples,
    group: int,
    columns: int,
    settings: Recoverability,
    seed: int,
    device: str,
) -> dict[str, Any]:
    h = to_tensor(result.rows(batch_group(group))[0], require_device(device))
    labels = samples.array(batch_group(group), "labels")
    numbered = enumerate(blocks(0, len(h), samples.batch_size), group * BATCHES_IN_GROUP)
    return {"batches": [asdict(score_batch(h[rows], labels[rows], columns, settings, seed, i)) for i, rows in numbered]}


def _measure(writer: BundleWriter, function: Any, *arguments: Any) -> dict[str, Any]:
    return {name: measured.to_json() for name, measured in function(*arguments).items()}


def _reconstruction(result: Embedded, samples: Samples, similarity: str) -> dict[str, Measured]:
    scores = score_pairs(result.rows(PAIRS)[0], samples.pair_sample(PAIRS), similarity)
    return {
        "reconstruction_auc": scores["auc"],
        "reconstruction_auc_matched": scores["auc_matched"],
        "grr": scores["grr"],
    }


def _link_prediction(result: Embedded, samples: Samples, similarity: str) -> dict[str, Measured]:
    if not samples.sizes[LINKS]:
        return {"link_auc": Measured.undefined("no edge was held out; raise link_prediction.holdout")}
    return {"link_auc": score_pairs(result.rows(LINKS)[0], samples.pair_sample(LINKS), similarity)["auc"]}


def _classification(
    result: Embedded, samples: Samples, target: Target | None, seed: int, device: str
) -> dict[str, Measured]:
    if not target:
        return {"accuracy": Measured.undefined(NO_LABELS)}
    labels, split = samples.array(PROBE, "labels"), samples.array(PROBE, "split")
    return {
        "accuracy": probe(
            result.rows(PROBE)[0], labels, split, target.kind, target.columns, seed, str(require_device(device))
        )
    }


def _communities(
    result: Embedded, samples: Samples, target: Target | None, count: int, directed: bool, seed: int
) -> dict[str, Measured]:
    readout = result.readout()
    model = CommunityModel(readout(result.reader(CALIBRATION)), count, seed)
    metrics = {
        "modularity": Measured.undefined(NO_EDGES),
        "nmi": Measured.undefined("NMI needs labels that are classes"),
    }
    if samples.sizes[PAIRS]:
        ends = model.assign(readout(result.reader(PAIRS)))[samples.array(PAIRS, "edges")]
        metrics["modularity"] = modularity(ends[:, 0], ends[:, 1], directed=directed)
    if target and target.kind == "classes":
        metrics["nmi"] = nmi(model.assign(readout(result.reader(PROBE))), samples.array(PROBE, "labels"))
    return metrics


def _supervised_model(result: Embedded, samples: Samples, target: Target) -> dict[str, Measured]:
    assert result.checkpoint
    test = np.flatnonzero(samples.array(PROBE, "split") == TEST)
    if len(test) < 2:
        return {"model_accuracy": Measured.undefined("fewer than two labelled nodes are test nodes")}
    h = true_values(*result.reader(PROBE)(result.depth))[test]
    output = classify(load_parameters(result.checkpoint), to_tensor(h)).numpy()
    return {"model_accuracy": grade(target.kind, output, samples.array(PROBE, "labels")[test])}
