"""What to compute: candidates and metric settings, with their limits."""

import math
import re
import unicodedata
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from graphops.errors import InputError, did_you_mean

MAX_NODES = 2**31 - 1
MAX_CLASSES = 4096
MAX_WIDTH = 32768
MAX_BATCH_SIZE = 10_000
MAX_DEPTH = 256
MAX_PAIRS = 1_000_000
MAX_SAMPLE = 1_000_000

_NAME = re.compile(r"\w[\w.+ -]{0,63}")


def require_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not (low <= value <= high and math.isfinite(value)):
        expected = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} is {value}; it must be {expected}")


def require_name(what: str, name: str) -> None:
    """Names become parts of paths."""
    # Accents and the vowel signs of many scripts are marks, which \w leaves out.
    if not _NAME.fullmatch("".join("_" if unicodedata.category(c)[0] == "M" else c for c in name)):
        raise InputError(
            f"{what} {name!r} is not allowed: use up to 64 letters, digits, spaces and . _ + -, "
            "and start with a letter or digit"
        )


@dataclass(frozen=True)
class Settings:
    """Checks its choices itself, since the library is used without the job file's validation too."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, choices = getattr(self, setting.name), get_args(setting.type)
            if get_origin(setting.type) is Literal and value not in choices:
                raise InputError(f"{setting.name} cannot be {value!r}. {did_you_mean(str(value), map(str, choices))}")


S = TypeVar("S", bound=Settings)


def build(kind: type[S], given: dict[str, Any], **nested: type[Settings]) -> S:
    """Settings from keyword arguments, in which the `nested` ones may be dictionaries."""
    known = [setting.name for setting in fields(kind)]
    values = {}
    for name, value in given.items():
        if name not in known:
            raise InputError(f"unknown setting {name!r}. {did_you_mean(name, known)}")
        if name in nested and isinstance(value, dict):
            value = build(nested[name], value)
        values[name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)


@dataclass(frozen=True)
class Sparsify(Settings):
    method: Literal["random", "max_d"] = "random"
    keep: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("sparsify.keep", self.keep, 0, 1)


@dataclass(frozen=True)
class Training(Settings):
    """Defaults are the first paper's. It gives no number of steps, negatives or neighbours."""

    objective: Literal["skipgram", "supervised"] = "skipgram"
    steps: int = 1000
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 1e-4
    dropout: float = 0.2
    negatives: int = 5
    fanout: int = 10
    checkpoint_steps: int = 250

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("steps", "negatives", "fanout", "checkpoint_steps"):
            require_range(f"train.{name}", getattr(self, name), 1, 10_000_000)
        require_range("train.batch_size", self.batch_size, 1, MAX_BATCH_SIZE)
        require_range("train.learning_rate", self.learning_rate, 0)
        require_range("train.weight_decay", self.weight_decay, 0)
        require_range("train.dropout", self.dropout, 0, 0.99)


@dataclass(frozen=True)
class EmbeddingColumns(Settings):
    id: str | None = None
    embedding: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class Candidate(Settings):
    """One way to embed the graph. It gives one result for each of its `layers`."""

    name: str = "embedding"
    features: Literal["norf", "contextual", "norf+contextual", "identity"] = "norf"
    distribution: Literal["sign", "sphere"] = "sign"
    dim: int | Literal["auto"] = 256
    confidence: float = 0.99
    feature_scale: float = 1.0
    aggregator: Literal["grnn", "sage", "gcn", "sgc", "graphconv", "gin", "gat", "gatv2", "fastrp"] = "grnn"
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

    def __post_init__(self) -> None:
        super().__post_init__()
        require_name("the candidate name", self.name)
        if self.aggregator == "fastrp" and self.depth_weights is None:
            object.__setattr__(self, "depth_weights", (0.0, 1.0, 1.0))
        object.__setattr__(self, "layers", self.depths)
        self._check_ranges()
        self._check_combinations()

    @property
    def depths(self) -> tuple[int, ...]:
        if self.layers is None:
            return (0,) if self.embeddings else (len(self.depth_weights),) if self.depth_weights else (2,)
        return tuple(sorted({int(depth) for depth in np.atleast_1d(self.layers)}))

    @property
    def has_mlp(self) -> bool:
        return self.mlp or self.train is not None

    @property
    def has_attention(self) -> bool:
        return self.aggregator in ("gat", "gatv2") or (self.aggregator, self.weights) == ("grnn", "attention")

    @property
    def mixes_columns(self) -> bool:
        """Whether a layer needs whole rows, so that slabs cannot run through all layers alone."""
        return self.has_mlp or self.has_attention or self.renormalize

    @property
    def is_supervised(self) -> bool:
        return self.train is not None and self.train.objective == "supervised"

    @property
    def uses_features(self) -> bool:
        return "contextual" in self.features and not self.embeddings

    def terms(self, depth: int) -> dict[int, float]:
        """The layers that the result at `depth` is made of, with their weights."""
        if self.depth_weights and depth:
            return {layer: weight for layer, weight in enumerate(self.depth_weights[:depth], 1) if weight}
        return dict.fromkeys(range(depth + 1) if self.concat else [depth], 1.0)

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
            require_range("epsilon", self.epsilon, -1_000_000_000, 1_000_000_000)
        for weight in self.depth_weights or ():
            require_range("depth_weights", weight, -1_000_000, 1_000_000)
        require_range("confidence", self.confidence, 0, 0.999999999)
        require_range("feature_scale", self.feature_scale, 0, 1_000_000)

    def _check_combinations(self) -> None:
        plain = Candidate.__dataclass_fields__
        if self.embeddings:
            free = {"name", "embeddings", "columns", "normalize", "whiten", "layers"}
            changed = [name for name in plain if name not in free and getattr(self, name) != plain[name].default]
            if changed or self.depths != (0,):
                raise InputError(f"{(changed or ['layers'])[0]} does not apply to a candidate with `embeddings`")
        if self.epsilon is not None and self.aggregator not in ("grnn", "gin"):
            raise InputError(f"epsilon applies to grnn and gin, not to {self.aggregator}")
        if self.weights != plain["weights"].default and self.aggregator != "grnn":
            raise InputError(f"weights applies to grnn, not to {self.aggregator}")
        if self.depth_weights and (self.depths[-1] > len(self.depth_weights) or not all(map(self.terms, self.depths))):
            raise InputError("depth_weights needs a weight for each of layers 1 to the deepest, and one that is not 0")
        if self.depth_weights and self.concat:
            raise InputError("depth_weights sums the layers and concat puts them side by side; choose one")
        if self.train and not self.depths[-1]:
            raise InputError("train needs at least one layer")
        if self.hidden and not self.has_mlp:
            raise InputError("hidden applies only with `mlp: true` or `train`")
        if self.precision == "float16" and (self.mixes_columns or self.aggregator in ("gin", "graphconv")):
            raise InputError("float16 does not support plain sums, attention, an MLP or renormalize")


@dataclass(frozen=True)
class Recoverability(Settings):
    batch_size: int = 1000
    batches: int | Literal["all"] = 32
    bandwidth: float = 1.0
    p: float = 2.0
    shuffles: int | Literal["auto"] = "auto"
    solver: Literal["auto", "lanczos", "exact"] = "auto"
    adaptive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("batch_size", self.batch_size, 2, MAX_BATCH_SIZE)
        require_range("bandwidth", self.bandwidth, 1e-6, 1e6)
        require_range("p", self.p, 1, 16)
        if self.batches != "all":
            require_range("batches", self.batches, 1, 100_000)
        if self.shuffles != "auto":
            require_range("shuffles", self.shuffles, 1, 256)
        if self.solver == "lanczos" and self.p != 2:
            raise InputError("the lanczos solver needs p = 2; use `solver: exact`")


@dataclass(frozen=True)
class Reconstruction(Settings):
    pairs: int = 10_000
    similarity: Literal["cosine", "dot"] = "cosine"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("pairs", self.pairs, 1, MAX_PAIRS)


@dataclass(frozen=True)
class LinkPrediction(Reconstruction):
    holdout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("holdout", self.holdout, 0.0001, 0.9)


@dataclass(frozen=True)
class Classification(Settings):
    rows: int = 20_000

    def __post_init__(self) -> None:
        require_range("rows", self.rows, 10, MAX_SAMPLE)


@dataclass(frozen=True)
class Communities(Settings):
    count: int | None = None  # left out: the number of classes, or 16

    def __post_init__(self) -> None:
        if self.count is not None:
            require_range("count", self.count, 2, MAX_CLASSES)
