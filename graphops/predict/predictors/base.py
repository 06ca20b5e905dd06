"""The base class of predictors, and the training set that they are given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.matrix.arrays import (
    Array,
    all_on_host,
    column_means,
    column_variances,
    device_of,
    take_columns,
    to_device_of,
    zeros,
)
from graphops.registry import Method

_MIN_ROWS_PER_COLUMN = 8  # with fewer labels for each embedding column, a model may memorise them; a judgement

Arrays = Mapping[str, Array]


class Role(IntFlag):
    """Flags that describe a feature column. Each predictor selects and scales its features by them."""

    EMBEDDING = 1  # embedding columns, which are scaled together so that their distances are preserved
    OWN = 2  # the node's own features, which are also scaled together
    AROUND = 4  # statistics, such as those of the neighbours, which are each standardised separately
    NARROW = 8  # columns that are meaningful by themselves and few in number, so that trees can split on them
    COPY = 16  # an embedding column that repeats one of the node's own features
    LABELS = 32  # a column that is computed from the neighbours' labels


class Moments(NamedTuple):
    """The mean and the standard deviation of each column."""

    mean: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(x: Array) -> "Moments":
        return Moments(*all_on_host([column_means(x), column_variances(x) ** 0.5]))


@dataclass(frozen=True)
class Examples:
    """A training set, with real targets standardised.

    The rows that `held` marks are for validation: they must not be fitted, but may decide when to stop.
    """

    x: Array  # the features, on the job's device
    moments: Moments
    roles: np.ndarray  # the `Role` flags of each column of `x`
    y: np.ndarray
    kind: TargetKind
    columns: int  # the number of classes or targets
    held: np.ndarray
    seed: int
    rows_repeat: bool = False  # whether an entity has several rows, which makes leave-one-out scores optimistic
    origin: float | None = None  # for a single non-negative, skewed target: the standardised value of zero

    def having(self, role: Role, *, but: Role | None = None) -> np.ndarray:
        """Return the positions of the columns that have any flag of `role`, and none of `but`."""
        return np.flatnonzero((self.roles & role > 0) & (self.roles & (but or 0) == 0))

    def only(self, role: Role) -> "Examples":
        """Return a copy in which only the columns of `role` are used. The others lose their roles."""
        return replace(self, roles=np.where(self.roles & role, self.roles, 0))

    def without(self, role: Role) -> "Examples":
        """Return a copy in which the columns of `role` are not used."""
        return replace(self, roles=np.where(self.roles & role, 0, self.roles))

    @property
    def can_memorise(self) -> bool:
        """Whether the embedding is so wide that a model can memorise its training labels.

        Such a model must not also read the neighbours' labels. It would encode each label in the neighbours' vectors
        and subtract theirs again, which fits the training rows, even under leave-one-out, but generalises to no others.
        """
        return len(self.y) < _MIN_ROWS_PER_COLUMN * len(self.having(Role.EMBEDDING, but=Role.COPY))

    def scaling(self, shares: Mapping[Role, float], *, with_copies: bool = False) -> tuple[np.ndarray, ...]:
        """Return the columns, means and factors that centre each role's block and scale its norm to its share."""
        mean, spread = self.moments
        factors = np.zeros(len(mean))
        for role, share in shares.items():
            block = self.having(role, but=None if with_copies else Role.COPY)
            block = block[spread[block] > 1e-6 * np.abs(mean[block])]
            if len(block):
                lengths = spread[block] * len(block) ** 0.5 if role == Role.AROUND else np.linalg.norm(spread[block])
                factors[block] = share / lengths
        used = np.flatnonzero(factors)
        return used, mean[used].astype(np.float32), factors[used].astype(np.float32)


def scaled_columns(x: Array, used: np.ndarray, mean: np.ndarray, factors: np.ndarray) -> Array:
    """Select and scale columns with the result of `Examples.scaling`. If none is used, return one column of zeros."""
    if not len(used):
        return zeros((len(x), 1), "float32", device_of(x))
    scaled = take_columns(x, used)
    scaled -= to_device_of(mean, x)
    scaled *= to_device_of(factors, x)
    return scaled


class Fit(NamedTuple):
    """A fitted predictor."""

    arrays: Arrays  # its parameters, on any device
    held_logits: np.ndarray  # its outputs for the validation rows
    iterations: int = 0  # the epoch or boosting round at which it stopped


@dataclass(frozen=True)
class Predictor(Method):
    """The base class of the models that a stack blends."""

    def suits(self, examples: Examples) -> bool:
        """Return whether `model: auto` should try this predictor. That may depend on sizes, but never on labels."""
        return True

    def fit(self, examples: Examples, iterations: int | None = None) -> Fit:
        """Fit the model, stopping early on the validation rows, or after `iterations` if there are none."""
        raise NotImplementedError

    def logits(self, fitted: Arrays, x: Array) -> Array:
        """Return the logits, or the standardised values of real targets, on the device of `x`."""
        raise NotImplementedError
