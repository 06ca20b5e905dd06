"""An embedding candidate: the settings that a job file gives for one way to embed the graph.

docs/method.md explains the inputs (`features`), the aggregators and the readouts that these settings choose among.
"""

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


def _field_names(kind: type[Settings]) -> list[str]:
    return [setting.name for setting in fields(kind)]


@dataclass(frozen=True)
class Candidate(Settings):
    """One way to embed the graph, which gives a result for each depth in `layers`.

    Its parameters are the keys of a candidate in a job file.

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
    parts: "tuple[Candidate, ...]" = ()  # candidates whose results are concatenated, in place of an input and layers
    share: float | None = None  # for a part, the root mean square length of its rows in the concatenation; 1 by default
    # Post-processing steps, applied before `normalize`.
    readout: tuple[str | dict[str, Any], ...] = field(default=(), hash=False)
    half_life: float | None = None  # an edge's weight halves for each such fraction of all edges that is newer than it
    direction: Direction = "incoming"  # which of its edges a node aggregates over, in a directed graph
    trained_on: TrainedOn | None = None  # the labels and edges that the vectors in `embeddings` were trained on
    # Each group of edge types, each direction, or each of both gets a propagation of its own, and a share of `dim`.
    apart: tuple[Literal["types", "directions"], ...] = ()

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
        """The numbers of layers at which a result is taken, in ascending order."""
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
        """Whether a layer needs whole rows, so that columns cannot be propagated independently."""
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
        """Return the layers that make up the result at `depth`, each with its weight."""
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
        """Return the hash that identifies this candidate in a history. It ignores the name, depths and paths."""
        return candidate_digest(self)

    def _make(self, kind: type[M]) -> M:
        """Build an input or aggregator from those of the candidate's keys and options that it has fields for."""
        given = vars(self) | dict(self.options)
        return build(kind, {name: given[name] for name in _field_names(kind) if given.get(name) is not None})

    def _is_set(self, name: str) -> bool:
        """Return whether a key differs from its default."""
        return getattr(self, name) != default_of(Candidate.__dataclass_fields__[name])

    def _check_keys(self) -> None:
        """Refuse keys and options that the chosen aggregator and input do not take."""
        aggregator = AGGREGATORS[self.aggregator]
        for name in _field_names(Candidate):
            accepting = [kind.name for kind in AGGREGATORS if name in _field_names(kind)]
            if accepting and self._is_set(name) and aggregator.name not in accepting:
                raise InputError(f"{name} applies to {' and '.join(accepting)}, not to {self.aggregator}")
        known = [
            name
            for name in _field_names(aggregator) + _field_names(INPUTS[self.features])
            if name not in _field_names(Candidate)
        ]
        for name in self.options.keys() - known:
            hint = did_you_mean(name, known) if known else f"{self.aggregator} over {self.features} has none."
            raise InputError(f"unknown option {name!r}. {hint}")
        self.make_input()
        self.make_readouts()

    def _refuse_other_keys(self, key: str, depth: int) -> None:
        """Refuse the propagation settings of a candidate whose vectors come from `key` instead."""
        allowed = {key, "name", "columns", "normalize", "whiten", "layers", "share", "readout", "trained_on"}
        changed = [name for name in _field_names(Candidate) if name not in allowed and self._is_set(name)]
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
            self._refuse_other_keys("embeddings", depth=0)
        elif self.trained_on:
            raise InputError("trained_on applies only to a candidate with `embeddings`")
        if self.parts:
            self._refuse_other_keys("parts", depth=max(part.depths[-1] for part in self.parts))
        if any(part.embeddings for part in self.parts):
            raise InputError("a part cannot have `embeddings`")
        if self.depth_weights and (self.depths[-1] > len(self.depth_weights) or not all(map(self.terms, self.depths))):
            raise InputError("depth_weights needs a weight for each of layers 1 to the deepest, and one that is not 0")
        if self.depth_weights and self.concat:
            raise InputError("depth_weights sums the layers and concat puts them side by side; choose one")
        if self.train and not self.depths[-1]:
            raise InputError("train needs at least one layer")
        if set(self.apart) - {"types", "directions"}:
            raise InputError("apart is a list of `types`, `directions` or both")
        if self.apart and (self.mixes_columns or self.dim == "auto"):
            raise InputError("apart does not support attention, an MLP, renormalize or `dim: auto`")
        if "directions" in self.apart and self._is_set("direction"):
            raise InputError("apart reads each of the directions, so `direction` does not apply")
        if self.hidden and not self.has_mlp:
            raise InputError("hidden applies only with `mlp: true` or `train`")
        if self.precision == "float16" and (self.mixes_columns or self.make_aggregator().traits.is_plain_sum):
            raise InputError("float16 does not support plain sums, attention, an MLP or renormalize")


def as_candidate(given: Candidate | dict[str, Any]) -> Candidate:
    """Return a `Candidate`, building it from a job file's mapping if necessary."""
    if isinstance(given, Candidate):
        return given
    return build(Candidate, given, sparsify=Sparsify, train=Training, columns=EmbeddingColumns, trained_on=TrainedOn)
