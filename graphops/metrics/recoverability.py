"""The `recoverability` metric: how well the labels can be read from the vectors, without training a model.

ρ is the part of the labels that the vectors leave unexplained, and the gain is the share by which it is lower than with
shuffled labels. A result is one candidate embedding at one depth. `scoring/estimator.py` does the arithmetic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.metrics.base import JobFacts, Metric, ResultName, ScoreInfo, Scores, Sections
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_units
from graphops.sampling.base import Sample
from graphops.sampling.labelled import BATCHES_IN_GROUP, NO_LABELS, Batches
from graphops.sampling.plan import Context
from graphops.scoring.batches import BatchScore, EstimatorSettings, PooledRecoverability, reduce_batches
from graphops.scoring.estimate import Estimate, Measured, paired_difference

# A result gets no more batches once it trails the leader by this many standard errors and by this much gain. Both
# values are judgements.
_BEHIND_ERRORS = 4.0
_BEHIND_GAIN = 0.01

GAIN = ScoreInfo(
    "gain",
    "Gain",
    "How much better the true labels can be read from the vectors than shuffled labels. Noise scores 0 "
    "and a perfect embedding 1.",
    chance=0.0,
    shown=("terminal", "by depth", "by sparsifier"),
)
RHO = ScoreInfo(
    "rho",
    "ρ",
    "The part of the labels that cannot be read from the vectors. Lower is better, but wider vectors "
    "lower it too, so rank by gain.",
    ranked=False,
    watched=False,
    higher_is_better=False,
    shown=("by depth", "by sparsifier"),
)
RHO_NULL = ScoreInfo(
    "rho_null",
    "ρ, shuffled",
    "The same with the labels shuffled: what ρ would be if the vectors knew nothing about them.",
    ranked=False,
    watched=False,
    shown=(),
)


@dataclass(frozen=True)
class Score:
    """The estimates that `graphops.recoverability` returns.

    Attributes:
        rho: The part of the labels that cannot be recovered.
        rho_null: The value of ρ when the labels are shuffled.
        gain: 1 − ρ/ρ_null, which is 0 for noise.
        batches: The number of batches that were scored.
    """

    rho: Estimate
    rho_null: Estimate
    gain: Estimate
    batches: int = 0


@dataclass(frozen=True)
class Recoverability(EstimatorSettings, Metric):
    """Compares ρ, the unrecoverable part of the labels, with ρ under shuffled labels, on batches of labelled nodes."""

    name = "recoverability"
    order = 0
    scores = (GAIN, RHO, RHO_NULL)
    comparable = ("batch_size", "bandwidth", "p")
    purpose = "labels"
    adaptive: bool = True  # whether to stop scoring the results that are clearly behind

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        return task.has_labels

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [Batches(self.batch_size, self.batches)]

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        """Score in rounds, doubling the batches of the results that could still win until all batches are used."""
        batch_sample = context.samples.drawn[Batches.name]
        if not groups:
            return {name: self.undefined(batch_sample["reason"] or NO_LABELS) for name in results}
        distinct_share = batch_sample["distinct"] / sum(batch_sample["sizes"].values())
        batches: dict[ResultName, list[BatchScore]] = {name: [] for name in results}
        reduced: dict[ResultName, PooledRecoverability] = {}
        running = list(results)
        groups_scored = 0
        while groups_scored < len(groups):
            may_stop_early = self.adaptive and self.batches != "all" and len(running) > 1
            numbers = range(
                groups_scored, min(max(2 * groups_scored, 1), len(groups)) if may_stop_early else len(groups)
            )
            work = [(name, number) for name in running for number in numbers]
            receipts = yield from run_units(self._unit(context, results[name], groups[i], i) for name, i in work)
            for (name, _), receipt in zip(work, receipts, strict=True):
                batches[name] += receipt.info
            for name in running:
                pooled = reduce_batches(batches[name], distinct_share)
                # A supervised model was trained on the labels that gain is measured on, so it cannot win.
                reduced[name] = pooled._replace(gain=replace(pooled.gain, competes=not results[name].saw_labels))
            running = _contenders({name: reduced[name].gain for name in running})
            groups_scored = numbers.stop
        return {name: pooled._asdict() for name, pooled in reduced.items()}

    def _unit(self, context: Context, result: Embedded, group: str, number: int) -> Unit[list[BatchScore]]:
        rows = context.samples.size(group)
        return Unit(
            context.workspace.folder("score", result, replace(self, adaptive=True)) / f"{group}.json",
            partial(self._score_group, context=context, result=result, group=group, first=number * BATCHES_IN_GROUP),
            on_actor=True,
            holds=self.memory(result, rows, context) + 12 * min(rows, self.batch_size) ** 2,
        )

    def _score_group(
        self, writer: BundleWriter, context: Context, result: Embedded, group: str, first: int
    ) -> list[BatchScore]:
        from graphops.matrix.devices import to_tensor
        from graphops.scoring.estimator import score_batches

        assert context.graph.target
        h = to_tensor(result.device_rows(group), result.device)
        labels = context.samples.known(group)["labels"]
        columns = context.graph.target.columns
        batches = np.arange(len(h)).reshape(-1, min(self.batch_size, len(h)))
        return score_batches(h, labels, batches, columns, self, seed=context.workspace.seed, first=first)


def _contenders(gains: Mapping[ResultName, Measured]) -> list[ResultName]:
    """Return the results that are not clearly behind the leader, by their paired difference in gain."""
    racing = {name: gain.summaries for name, gain in gains.items() if gain.summaries is not None and gain.competes}
    behind = set()
    for name, summaries in racing.items():
        lead = paired_difference(max(racing.values(), key=lambda other: other[:, 0].mean()), summaries)
        if (lead.value or 0) > max(_BEHIND_ERRORS * (lead.stderr or 0), _BEHIND_GAIN):
            behind.add(name)
    return [name for name in gains if name not in behind]
