"""Selecting among results with noisy scores, and correcting the winner's score for selection bias.

The highest of many noisy scores is too high on average, which is known as the winner's curse. A result is one candidate
embedding at one depth, and its `summaries` allow paired comparisons, as `scoring/estimate.py` describes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphops.hashing import generator
from graphops.metrics.base import ResultName
from graphops.scoring.estimate import Estimate, Measured, paired_difference

# The prior expects any other result to trail the default by this much, with the same standard deviation. The value is a
# judgement.
_USUAL_GAP = 0.02
_SIMULATIONS = 2000  # the number of simulations that estimate the selection bias


class ChosenResult(NamedTuple):
    """The selected result."""

    name: ResultName
    expected: Estimate  # its score, less the selection bias of being the best of many


def choose(measured: Mapping[ResultName, Measured], sign: int, default: ResultName | None) -> ChosenResult:
    """Select the best of `measured`, which is in ranked order, after penalising uncertain leads over `default`.

    If a lead has a normal prior with mean −g and standard deviation g, its posterior mean is positive once the measured
    lead exceeds stderr² / g. That is the penalty.
    """
    names = list(measured)
    scores = list(measured.values())
    summaries = [sign * each.summaries for each in scores if each.summaries is not None]
    values = np.array([sign * (each.estimate.value or 0) for each in scores], float)
    if default and default in measured:
        errors = [paired_difference(each, summaries[names.index(default)]).stderr or 0 for each in summaries]
        values -= np.square(errors) / _USUAL_GAP
    best = int(values.round(7).argmax()) if default in measured else 0
    estimate = scores[best].estimate
    return ChosenResult(
        names[best], replace(estimate, value=(estimate.value or 0) - sign * _selection_bias(values, summaries))
    )


def _selection_bias(values: np.ndarray, summaries: list[np.ndarray]) -> float:
    """Estimate the selection bias: the winner's mean noise when the choice is repeated under simulated noise."""
    deviations = np.array([each[:, 1:].sum(axis=0) / len(each) for each in summaries])
    draws = generator(0, "optimism").standard_normal((_SIMULATIONS // 2, deviations.shape[1]))
    noise = np.vstack([draws, -draws]) @ deviations.T
    return float(noise[np.arange(_SIMULATIONS), (values + noise).argmax(axis=1)].mean())
