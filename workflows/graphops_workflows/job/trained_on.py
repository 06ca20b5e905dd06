"""Turning an outside candidate's `trained_on` into the splits and the edge times that it has seen.

An outside candidate is an embedding that the user made elsewhere. Scoring it on labels or edges that it was trained on
would flatter it, so the job states those, and `stages/outside.py` keeps them out of the scores.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from graphops.embedding.candidate import Candidate
from graphops.errors import InputError
from graphops.graph import TEST, TRAIN, VALID
from graphops.io.cells import EPOCH_DAYS
from graphops.io.ids import value_type
from graphops.io.inputs import GraphInputs
from graphops.io.kinds import moment_of
from graphops.partition.scan import SPLIT_CODES
from graphops.settings import TrainedOn

_MICROSECONDS_IN_A_DAY = 86_400e6
SPLIT_NAMES = {TRAIN: "train", VALID: "valid", TEST: "test"}


@dataclass(frozen=True)
class Exposure:
    """What vectors made elsewhere were trained on. None means that the job does not say.

    Attributes:
        splits: The codes of the splits whose labels they saw.
        edges_before: They saw the edges before this time. It is −∞ for no edges, and ∞ for all of them.
        is_only_suspected: The splits are assumed, and the vectors show no sign of them.
    """

    splits: tuple[int, ...] | None = None
    edges_before: float | None = None
    is_only_suspected: bool = False

    @property
    def has_edge_cutoff(self) -> bool:
        return self.edges_before is not None and math.isfinite(self.edges_before)


def stated_exposure(candidate: Candidate, inputs: GraphInputs) -> Exposure:
    trained_on = candidate.trained_on or TrainedOn()
    key = f"trained_on of {candidate.name!r}"
    return Exposure(_splits(trained_on, inputs, key), _edges_before(trained_on, inputs, key))


def seen_splits(exposures: Iterable[Exposure]) -> tuple[int, ...]:
    return tuple(sorted({code for each in exposures for code in each.splits or ()}))


def latest_edge_cutoff(exposures: Iterable[Exposure]) -> float | None:
    """Return the time from which on no candidate has seen an edge, leaving out those that saw all edges."""
    return max((each.edges_before or 0.0 for each in exposures if each.has_edge_cutoff), default=None)


def _splits(trained_on: TrainedOn, inputs: GraphInputs, key: str) -> tuple[int, ...] | None:
    if trained_on.labels is None:
        return None
    names = [trained_on.labels] if isinstance(trained_on.labels, str) else trained_on.labels
    names = [name.casefold() for name in names if name.casefold() != "none"]
    for name in set(names) - SPLIT_CODES.keys():
        raise InputError(f"{key}: labels cannot be {name!r}. Give `none`, or some of train, valid and test")
    if not (names and inputs.nodes and inputs.nodes.columns.label):
        return ()
    if not inputs.nodes.columns.split:
        raise InputError(f"{key}: labels names values of the split column, so set graph.columns.split")
    return tuple(sorted({SPLIT_CODES[name] for name in names}))


def _edges_before(trained_on: TrainedOn, inputs: GraphInputs, key: str) -> float | None:
    """Return the first time that the candidate has not seen, in the unit of the stored edges' times."""
    until = trained_on.edges_until
    if until is None:
        return None
    if until in ("none", "all"):
        return math.inf if until == "all" else -math.inf
    edges = inputs.edges
    if not (edges and edges.columns.time):
        raise InputError(f"{key}: edges_until needs the edges' times, so set graph.columns.time")
    declared = edges.files[0].types.get(edges.columns.time, pa.null())
    is_dated = bool(edges.columns.time_form) or pa.types.is_temporal(value_type(declared))
    moment = moment_of(until, is_dated=is_dated, setting=f"{key}: edges_until")
    if not is_dated:
        return math.nextafter(moment, math.inf)
    # A date without a time of day includes that whole day, so that no edge that it may have seen can test it.
    is_whole_day = re.fullmatch(r"\d{4}-\d\d-\d\d", str(until)) is not None
    return (moment + (_MICROSECONDS_IN_A_DAY if is_whole_day else 1)) / _MICROSECONDS_IN_A_DAY - EPOCH_DAYS
