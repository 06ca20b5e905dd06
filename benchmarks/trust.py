"""Whether the stated score is the real one, on generated databases with leaks, lags, outages and stray rows."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.businesses import EXPORT, GENERATORS, HORIZON, Business, day_of, time_of
from benchmarks.common import main, table
from benchmarks.damage import FAULTS, damage
from graphops import InputError
from graphops_workflows import ask

# The leakage checks were developed with lower seeds in view.
_FAULTY_SEEDS = range(1000, 1200)
_CLEAN_SEEDS = range(1200, 1300)
_MARGIN = 0.04  # of ROC AUC


@dataclass(frozen=True)
class Outcome:
    """One run. Its scores are NaN if it was refused, and the real one is 0 if it answered for a day far off."""

    stated: float = np.nan
    stderr: float = np.nan
    real: float = np.nan
    left_out: Sequence[str] = ()
    refusal: str | None = None
    faults: dict[str, str] = field(default_factory=dict)
    real_if_fixed: float = np.nan


def real_score(chances: np.ndarray, predictions: np.ndarray) -> float:
    """Return the ROC AUC over all futures: each entity counts as a yes by its true chance, and as a no by the rest."""
    return roc_auc_score(
        np.repeat([True, False], len(chances)), np.tile(predictions, 2), sample_weight=np.append(chances, 1 - chances)
    )


def _run(business: Business, seed: int, **settings: object) -> Outcome:
    """Every other run is told the day of the export, and the others have to find where the data end."""
    question = {business.statistic: business.target, "within": f"{business.window}d"}
    if seed % 2:
        question["at"] = str(time_of(EXPORT))
    try:
        answer = ask(business.tables, business.entities, **question, **settings)
    except InputError as error:
        return Outcome(refusal=str(error))
    rows = answer.predictions.to_pandas().query("not fallback")
    day = round(day_of(pd.Timestamp(rows.time.iloc[0])))
    real = 0.0
    if 0 <= day <= HORIZON - business.window:
        real = real_score(business.chance_of_yes(day)[rows.id], np.stack(rows.probabilities)[:, 1])
    expected = answer.recommended["expected"]
    return Outcome(expected["value"], expected["stderr"], real, list(answer.metrics["question"]["left_out"]))


def outcome(seed: int, is_faulty: bool) -> Outcome:
    random = np.random.default_rng(seed)
    generator = GENERATORS[seed % len(GENERATORS)]
    business = generator(random)
    if is_faulty:
        faults = damage(business, random)
        found = replace(_run(business, seed), faults=faults)
    else:
        fixed = {name: {"fixed": list(rows.columns)} for name, rows in business.tables.items()}
        found = replace(_run(business, seed), real_if_fixed=_run(business, seed, graph={"tables": fixed}).real)
    print(seed, generator.__name__, found, file=sys.stderr, flush=True)
    return found


def _row(name: str, outcomes: list[Outcome]) -> list[object]:
    answered = [each for each in outcomes if not each.refusal]
    excess = np.array([each.stated - each.real for each in answered])
    return [
        name,
        len(outcomes),
        len(outcomes) - len(answered),
        sum(bool(each.left_out) for each in answered),
        (excess > _MARGIN).sum(),
        f"{excess.mean():+.3f}",
        f"{excess.max():+.3f}",
        (np.abs(excess) <= [1.96 * each.stderr for each in answered]).sum(),
    ]


def summary(faulty: list[Outcome], clean: list[Outcome]) -> str:
    header = ["Databases", "Runs", "Refused", "A column left out", f"Overestimated by over {_MARGIN}"]
    header += ["Mean overestimate", "Largest", "The 95% interval holds the real score"]
    rows = [_row("With any fault", faulty)]
    rows += [_row(f"… with {kind.lower()}", [each for each in faulty if kind in each.faults]) for kind in FAULTS]
    losses = np.array([each.real_if_fixed - each.real for each in clean])
    return (
        f"{table(header, [*rows, _row('Clean', clean)])}\n\nOn the clean ones, declaring every column `fixed` changes "
        f"the real score by {np.nanmean(losses):+z.4f} on average, and by {np.nanmax(losses):+.3f} at most."
    )


def trust() -> str:
    seeds = [*_FAULTY_SEEDS, *_CLEAN_SEEDS]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        outcomes = list(pool.map(outcome, seeds, [seed in _FAULTY_SEEDS for seed in seeds]))
    return summary(outcomes[: len(_FAULTY_SEEDS)], outcomes[len(_FAULTY_SEEDS) :])


SECTIONS = {"trust": trust}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
