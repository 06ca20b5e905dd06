"""The base class of settings, which validate themselves, and the limits on their values."""

import math
import re
import unicodedata
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from graphops.errors import InputError, did_you_mean

# Node numbers have 36 bits. The other limits are judgements that catch mistakes before they exhaust time or memory.
MAX_NODES = 2**36 - 1
MAX_CLASSES = 4096
MAX_WIDTH = 32768
MAX_BATCH_SIZE = 10_000
MAX_DEPTH = 256
MAX_EPSILON = 1_000_000_000
MAX_PAIRS = 1_000_000
MAX_SAMPLE = 1_000_000

_NAME = re.compile(r"\w[\w.+ -]{0,63}")


def require_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Raise `InputError` unless the setting `name` is finite and lies from `low` to `high`, inclusive."""
    if not (low <= value <= high and math.isfinite(value)):
        expected = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} is {value}; it must be {expected}")


def require_name(what: str, name: str) -> None:
    """Raise `InputError` unless `name` is safe to use as part of a path."""
    # Accents and the vowel signs of many scripts are marks, which \w leaves out.
    if not _NAME.fullmatch("".join("_" if unicodedata.category(c)[0] == "M" else c for c in name)):
        raise InputError(
            f"{what} {name!r} is not allowed: use up to 64 letters, digits, spaces and . _ + -, "
            "and start with a letter or digit"
        )


@dataclass(frozen=True)
class Settings:
    """The base class of groups of settings.

    It checks fields with `Literal` types itself, since the library is also used without the job file's validation.
    """

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            choices = get_args(setting.type)
            if get_origin(setting.type) is Literal and value not in choices:
                raise InputError(f"{setting.name} cannot be {value!r}. {did_you_mean(str(value), map(str, choices))}")


S = TypeVar("S", bound=Settings)


def build(kind: type[S], given: dict[str, Any], **nested: type[Settings]) -> S:
    """Build settings from a mapping, refusing unknown keys. The keys in `nested` may hold mappings themselves."""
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
    """Keeps the fraction `keep` of the edges, at random or by capping the degrees, as in a candidate's `sparsify`."""

    method: Literal["random", "max_d"] = "random"
    keep: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("sparsify.keep", self.keep, 0, 1)


@dataclass(frozen=True)
class Training(Settings):
    """How a candidate's MLPs are trained, as in its `train`.

    The defaults are those of the GRNN paper, except for the steps, negatives and fan-out, which it does not give.
    """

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
    """The columns of a table of the user's own vectors, as in a candidate's `columns`. None detects one by name."""

    id: str | None = None
    embedding: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class TrainedOn(Settings):
    """The data that the user's own vectors were trained on, as in `trained_on`. They are scored on the rest.

    Attributes:
        labels: `none`, or the values of the split column whose labels they saw.
        edges_until: `none`, `all`, or the time of the last edge that they saw.
    """

    labels: str | tuple[str, ...] | None = None
    edges_until: str | float | None = None
