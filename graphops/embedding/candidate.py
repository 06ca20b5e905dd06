"""A candidate, as a job file states it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

import numpy as np

from graphops.embedding.aggregators import AGGREGATORS, Aggregator
from graphops.embedding.identity import candidate_digest, default_of
from graphops.embedding.inputs import INPUTS, Input
from graphops.embedding.readouts import READOUTS, Readout
from graphops.errors import InputError, did_you_mean
from graphops.partition.transpose import Direction
from graphops.registry import Method
from graphops.settings import (
    MAX_DEPTH,
    MAX_EPSILON,
    MAX_WIDTH,
    EmbeddingColumns,
    Settings,
    Sparsify,
    TrainedOn,
    Training,
    build,
    require_name,
    require_range,
)

M = TypeVar("M", bound=Method)


def _keys(kind: type[Settings]) -> list[str]:
    return [setting.name for setting in fields(kind)]


@dataclass(frozen=True)
class Candidate(Settings):
    """One way to embed the graph, with a result for each of its `layers`. Its parameters are a job's keys for one.

    Examples:
        >>> Candidate("deep", weights="mean", layers=(16, 8)).depths
        (8, 16)
    """

    name: str = "embedding"
    features: str = "norf"
    distribution: Literal["sign", "sphere"] = "sign"
    dim: int | Literal["auto"] = 256
    confidence: float = 0.99
    feature_scale: float = 1.0
    aggregator: str = "grnn"
    weights: Literal["sqrt", "mean", "max", "attention"] = "sqrt"
    epsilon: float | Literal["theory"] | None = None
    layers: int | tuple[int, ...] | None = None
    depth_weights: tuple[float, ...] | None = None
    concat: bool = False
    renormalize: bool = False
    whiten: bool = False
    normalize: bool = True
    mlp: bool = False
    hidden: int | None = None
    train: Training | None = None
    sparsify: Sparsify | None = None
    precision: Literal["float32", "float16"] = "float32"
    embeddings: str | tuple[str, ...] | None = None
    columns: EmbeddingColumns = field(default_factory=EmbeddingColumns)
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # further settings of the input or aggregator
    parts: "tuple[Candidate, ...]" = ()  # their results, side by side, stand in for the input and the layers
    share: float | None = None  # of a part, the mean length of its rows; 1 unless given
    readout: tuple[str | dict[str, Any], ...] = field(default=(), hash=False)  # further steps, before `normalize`
    half_life: float | None = None  # an edge's weight halves with each such share of the edges that came after it
    direction: Direction = "incoming"  # Which of its edges a node aggregates over, in a directed graph.
    trained_on: TrainedOn | None = None  # What a candidate with `embeddings` has seen.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_name("the candidate name", self.name)
        object.__setattr__(self, "parts", tuple(map(as_candidate, self.parts)))
        self._check_keys()
        if self.depth_weights is None:
            object.__setattr__(self, "depth_weights", self.make_aggregator().traits.depth_weights)
        object.__setattr__(self, "layers", self.depths)
        self._check_ranges()
        self._check_combinations()

    @property
    def depths(self) -> tuple[int, ...]:
        if self.layers is None and self.parts:
            return (max(part.depths[-1] for part in self.parts),)
        if self.layers is None:
            return (0,) if self.embeddings else (len(self.depth_weights),) if self.depth_weights else (2,)
        return tuple(sorted({int(depth) for depth in np.atleast_1d(self.layers)}))

    @property
    def has_mlp(self) -> bool:
        return self.mlp or self.train is not None

    @property
    def has_attention(self) -> bool:
        return self.make_aggregator().traits.attention is not None

    @property
    def mixes_columns(self) -> bool:
        return self.has_mlp or self.has_attention or self.renormalize

    @property
    def is_supervised(self) -> bool:
        trained_on_labels = self.train is not None and self.train.objective == "supervised"
        return trained_on_labels or any(part.is_supervised for part in self.parts)

    @property
    def uses_features(self) -> bool:
        own = INPUTS[self.features].uses_features and not self.embeddings
        return own or any(part.uses_features for part in self.parts)

    def terms(self, depth: int) -> dict[int, float]:
        """The layers that the result at `depth` is made of, with their weights."""
        if self.depth_weights and depth:
            return {layer: weight for layer, weight in enumerate(self.depth_weights[:depth], 1) if weight}
        return dict.fromkeys(range(depth + 1) if self.concat else [depth], 1.0)

    def make_input(self) -> Input:
        return self._make(INPUTS[self.features])

    def make_aggregator(self) -> Aggregator:
        return self._make(AGGREGATORS[self.aggregator])

    def make_readouts(self) -> list[Readout]:
        steps = [{"name": step} if isinstance(step, str) else dict(step) for step in self.readout]
        return [build(READOUTS[step.pop("name", "")], step) for step in steps]

    def settings_digest(self) -> str:
        """How a history knows this candidate from night to night, whatever its name, depths and paths."""
        return candidate_digest(self)

    def _make(self, kind: type[M]) -> M:
        """A method takes the keys and options that it has fields for."""
        given = vars(self) | dict(self.options)
        return build(kind, {name: given[name] for name in _keys(kind) if given.get(name) is not None})

    def _is_set(self, name: str) -> bool:
        return getattr(self, name) != default_of(Candidate.__dataclass_fields__[name])

    def _check_keys(self) -> None:
        aggregator = AGGREGATORS[self.aggregator]
        for name in _keys(Candidate):
            takers = [kind.name for kind in AGGREGATORS if name in _keys(kind)]
            if takers and self._is_set(name) and aggregator.name not in takers:
                raise InputError(f"{name} applies to {' and '.join(takers)}, not to {self.aggregator}")
        known = [name for name in _keys(aggregator) + _keys(INPUTS[self.features]) if name not in _keys(Candidate)]
        for name in self.options.keys() - known:
            hint = did_you_mean(name, known) if known else f"{self.aggregator} over {self.features} has none."
            raise InputError(f"unknown option {name!r}. {hint}")
        self.make_input()
        self.make_readouts()

    def _require_alone(self, key: str, depth: int) -> None:
        free = {key, "name", "columns", "normalize", "whiten", "layers", "share", "readout", "trained_on"}
        changed = [name for name in _keys(Candidate) if name not in free and self._is_set(name)]
        if changed or self.depths != (depth,):
            raise InputError(f"{(changed or ['layers'])[0]} does not apply to a candidate with `{key}`")

    def _check_ranges(self) -> None:
        if not self.depths:
            raise InputError("layers is empty; give at least one depth")
        for depth in self.depths:
            require_range("layers", depth, 0, MAX_DEPTH)
        if self.dim != "auto":
            require_range("dim", self.dim, 1, MAX_WIDTH)
        if self.hidden is not None:
            require_range("hidden", self.hidden, 1, MAX_WIDTH)
        if self.epsilon is not None and self.epsilon != "theory":
            require_range("epsilon", self.epsilon, -MAX_EPSILON, MAX_EPSILON)
        for weight in self.depth_weights or ():
            require_range("depth_weights", weight, -1_000_000, 1_000_000)
        if self.share is not None:
            require_range("share", self.share, 0.001, 1000)
        if self.half_life is not None:
            require_range("half_life", self.half_life, 0.001, 1000)
        require_range("confidence", self.confidence, 0, 0.999999999)
        require_range("feature_scale", self.feature_scale, 0, 1_000_000)

    def _check_combinations(self) -> None:
        if self.embeddings:
            self._require_alone("embeddings", depth=0)
        elif self.trained_on:
            raise InputError("trained_on applies only to a candidate with `embeddings`")
        if self.parts:
            self._require_alone("parts", depth=max(part.depths[-1] for part in self.parts))
        if any(part.embeddings for part in self.parts):
            raise InputError("a part cannot have `embeddings`")
        if self.depth_weights and (self.depths[-1] > len(self.depth_weights) or not all(map(self.terms, self.depths))):
            raise InputError("depth_weights needs a weight for each of layers 1 to the deepest, and one that is not 0")
        if self.depth_weights and self.concat:
            raise InputError("depth_weights sums the layers and concat puts them side by side; choose one")
        if self.train and not self.depths[-1]:
            raise InputError("train needs at least one layer")
        if self.hidden and not self.has_mlp:
            raise InputError("hidden applies only with `mlp: true` or `train`")
        if self.precision == "float16" and (self.mixes_columns or self.make_aggregator().traits.is_plain_sum):
            raise InputError("float16 does not support plain sums, attention, an MLP or renormalize")


def as_candidate(given: Candidate | dict[str, Any]) -> Candidate:
    if isinstance(given, Candidate):
        return given
    return build(Candidate, given, sparsify=Sparsify, train=Training, columns=EmbeddingColumns, trained_on=TrainedOn)
