"""The digest by which a history knows a candidate from night to night, and from release to release."""

from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from graphops.hashing import digest

_FIRST_KEYS = """name features distribution dim confidence feature_scale aggregator weights epsilon layers depth_weights
concat renormalize whiten normalize mlp hidden train sparsify precision embeddings columns"""

# The keys that released digests spell out. Any other counts only once it is set, so that adding one changes no digest.
_SPELLED_OUT = {
    "candidate": _FIRST_KEYS,
    "parts": f"{_FIRST_KEYS} options parts share readout",
    "train": "objective steps batch_size learning_rate weight_decay dropout negatives fanout checkpoint_steps",
    "sparsify": "method keep",
    "columns": "id embedding",
}


def default_of(setting: Field[Any]) -> Any:
    return setting.default if setting.default_factory is MISSING else setting.default_factory()


def candidate_digest(candidate: Any) -> str:
    """The same whatever its name, depths and paths."""
    settings = _stated(candidate, "candidate") | {"name": None, "layers": None}
    settings["embeddings"] = bool(candidate.embeddings)
    # These settings correct how a candidate is written or scored, and it stays the same candidate in its history.
    settings.pop("trained_on", None)
    if steps := [step for step in settings.pop("readout", ()) if step != "centre"]:
        settings["readout"] = steps
    return digest(settings, candidate.depths[-1] if candidate.train else None)


def _stated(value: Any, key: str) -> Any:
    if isinstance(value, tuple):
        return [_stated(item, key) for item in value]
    if not is_dataclass(value):
        return value
    spelled_out = _SPELLED_OUT.get(key, "").split()
    return {
        setting.name: _stated(getattr(value, setting.name), setting.name)
        for setting in fields(value)
        if setting.name in spelled_out or getattr(value, setting.name) != default_of(setting)
    }
