"""Refusing the keys of a job that cannot have any effect on its kind of job, so that none is silently ignored.

A recipe is exempt, since an earlier release may have stored such keys in it.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from graphops.errors import InputError
from graphops.metrics import METRICS
from graphops.metrics.base import JobFacts
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops_workflows.job.config import Job

_EDGE_SETTINGS = ("directed", "id_spaces", "missing_nodes", "duplicate_edges", "self_loops", "bad_weights")


def require_keys_of_graph(job: Job) -> None:
    """Refuse the settings of a metric that runs only on request, if the job does not ask for it.

    The default metrics come and go with the data and with `--set metrics=…`, so their settings are always accepted.
    """
    any_data = JobFacts(has_edges=True, has_labels=True)
    possible = [*(job.metrics or ()), *(kind.name for kind in METRICS if kind.is_default(any_data))]
    unused = (kind.name for kind in METRICS if kind.selectable and kind.name not in possible)
    _refuse(job, dict.fromkeys(unused, "it holds the settings of a metric that is not among the job's `metrics`"))


def require_keys_of_questions(job: Job, *, asks_for_lists: bool) -> None:
    """Refuse the keys that only rank embeddings or read a graph's edges, in a job of timed questions."""
    ranking_keys = ["candidates", "metrics", *(kind.name for kind in METRICS if kind.selectable)]
    reasons = dict.fromkeys(ranking_keys, "timed questions choose their own features, and rank no embeddings")
    if job.graph.tables or job.graph.database:
        reasons |= {f"graph.{key}": "it is about graph.edges, and this job has tables" for key in _EDGE_SETTINGS}
    if asks_for_lists and job.save == "all":
        reasons["save"] = "a list question has no vectors to save"
    _refuse(job, reasons)
    if asks_for_lists and isinstance(job.predict, Predictions) and (job.predict.payoff or job.predict.features):
        raise InputError("predict.payoff and predict.features do not apply to a list question. Remove them")
    if not job.neighbours:
        return
    if not asks_for_lists:
        raise InputError("timed questions get lists from `question.list`, and not from `neighbours`")
    if not job.recipe and (job.neighbours is True or replace(job.neighbours, among=None) != Neighbours()):
        raise InputError("a list question takes only `neighbours.among`. Set the lists' length with question.k")


def _refuse(job: Job, reasons: Mapping[str, str]) -> None:
    """Raise an error for the first of the dotted keys whose value is not its default."""

    def value_of(settings: Job, key: str) -> Any:
        return reduce(getattr, key.split("."), settings)

    defaults = Job()
    for key, reason in reasons.items():
        if not job.recipe and value_of(job, key) != value_of(defaults, key):
            raise InputError(f"{key} does not apply to this job: {reason}. Remove it")
