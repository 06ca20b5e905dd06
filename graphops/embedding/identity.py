"""The hash of a candidate's settings, which identifies it in a history across runs and releases.

A history is the folder in which `graphops check` records each run, to compare later runs with.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from graphops.hashing import digest

_ORIGINAL_KEYS = """name features distribution dim confidence feature_scale aggregator weights epsilon layers
depth_weights concat renormalize whiten normalize mlp hidden train sparsify precision embeddings columns"""

# The keys that the digests of earlier releases always included. Any other key is included only if it differs from its
# default, so that adding a key changes no existing digest.
_ALWAYS_HASHED = {
    "candidate": _ORIGINAL_KEYS,
    "parts": f"{_ORIGINAL_KEYS} options parts share readout",
    "train": "objective steps batch_size learning_rate weight_decay dropout negatives fanout checkpoint_steps",
    "sparsify": "method keep",
    "columns": "id embedding",
}


def default_of(setting: Field[Any]) -> Any:
    return setting.default if setting.default_factory is MISSING else setting.default_factory()


def candidate_digest(candidate: Any) -> str:
    """Hash a candidate's settings, ignoring its name and paths, and its depths unless it is trained."""
    settings = _hashed_settings(candidate, "candidate") | {"name": None, "layers": None}
    settings["embeddings"] = bool(candidate.embeddings)
    # `trained_on` and the `centre` readout only correct how a candidate is scored or written. They are left out, so
    # that adding them does not make it a new candidate in its history.
    settings.pop("trained_on", None)
    if steps := [step for step in settings.pop("readout", ()) if step != "centre"]:
        settings["readout"] = steps
    return digest(settings, candidate.depths[-1] if candidate.train else None)


def _hashed_settings(value: Any, key: str) -> Any:
    """Convert settings to JSON-like values, leaving out the newer keys that are at their defaults."""
    if isinstance(value, tuple):
        return [_hashed_settings(item, key) for item in value]
    if not is_dataclass(value):
        return value
    always_hashed = _ALWAYS_HASHED.get(key, "").split()
    return {
        setting.name: _hashed_settings(getattr(value, setting.name), setting.name)
        for setting in fields(value)
        if setting.name in always_hashed or getattr(value, setting.name) != default_of(setting)
    }
