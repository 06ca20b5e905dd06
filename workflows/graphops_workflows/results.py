"""What a run found, as sections of metrics.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphops.embedding.theory import Resolved, theorem_status
from graphops.hashing import digest
from graphops.metrics.sampling import SAMPLER
from graphops.partition.plan import Partitioned
from graphops.partition.profile import describe_account
from graphops_workflows.progress import log
from graphops_workflows.ranking import RANKED, ResultName, rank, winners
from graphops_workflows.stages.embed import Embedded
from graphops_workflows.stages.sample import Samples
from graphops_workflows.stages.score import Scores
from graphops_workflows.stages.slabs import Source
from graphops_workflows.stages.views import describe_sparsifier
from graphops_workflows.sweep import is_noise

Joined = Mapping[str, tuple[Any, str, dict[str, Any]]]


def log_profile(partitioned: Partitioned, joined: Joined) -> None:
    profile, target = partitioned.profile, partitioned.graph.target
    for table, rows in profile["rows"].items():
        if rows["read"]:
            log.info("%s", describe_account(f"graph.{table}", rows))
    for name, (_, _, coverage) in joined.items():
        log.info("%s; it covers %.1f%% of the nodes", describe_account(name, coverage["rows"]), 100 * coverage["share"])
    if target:
        log.info(
            "labels: %s, on %s of %s nodes", target.describe(), f"{profile['labelled']:,}", f"{profile['nodes']:,}"
        )
    for doubt in profile["warnings"]:
        log.warning("warning: %s", doubt)


def rank_all(scores: Scores, embedded: Mapping[ResultName, Embedded], samples: Samples) -> dict[str, dict[str, Any]]:
    controls = [name for name, result in embedded.items() if is_noise(result.candidate, result.depth)]
    rankings = {}
    for metric in RANKED:
        # A supervised model has seen the labels that gain is measured on.
        measured = {
            name: found[metric]
            for name, found in scores.items()
            if metric in found and not (metric == "gain" and embedded[name].candidate.is_supervised)
        }
        if ranking := rank(metric, measured, controls, samples.distinct if metric == "gain" else 1.0):
            rankings[metric] = ranking
    return rankings


def findings(
    partitioned: Partitioned,
    samples: Samples,
    candidates: Sequence[Resolved],
    sources: Mapping[str, Source],
    joined: Joined,
    embedded: Mapping[ResultName, Embedded],
    scores: Scores,
    rankings: Mapping[str, dict[str, Any]],
) -> dict[str, Any]:
    def describe(resolved: Resolved, depth: int) -> dict[str, Any]:
        candidate, metrics = resolved.candidate, scores[resolved.candidate.name, depth]
        settings = vars(candidate) | {"name": None, "layers": None, "embeddings": bool(candidate.embeddings)}
        result = {
            "candidate": candidate.name,
            "layers": depth,
            "width": resolved.result_width(depth),
            "settings": digest(settings, candidate.depths[-1] if candidate.train else None),
            "metrics": {name: measured.estimate.to_json() for name, measured in metrics.items()},
            "theorem_3": theorem_status(resolved, partitioned.graph.size),
        }
        if "gain" in metrics and (summaries := metrics["gain"].summaries) is not None:
            result["batches"] = len(summaries)
        if candidate.sparsify:
            result["sparsify"] = describe_sparsifier(
                partitioned.graph, sources[candidate.name].graph, candidate.sparsify
            )
        if candidate.embeddings:
            result["coverage"] = joined[candidate.name][2]
        if candidate.train:
            result["training_loss"] = list(embedded[candidate.name, depth].losses)
        return result

    return {
        "graph": partitioned.profile | {"homophily": samples.homophily},
        "results": [describe(resolved, depth) for resolved in candidates for depth in resolved.candidate.depths],
        "best": {metric: {"candidate": name, "layers": depth} for metric, (name, depth) in winners(rankings).items()},
        "ranking": rankings,
        "sampling": {"sampler": SAMPLER, "batch_size": samples.batch_size},
    }
