"""Blends several predictors, with weights and a calibration that are fitted on held-out rows (stacking)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.matrix.arrays import Array, all_on_host, cast, to_device_of
from graphops.matrix.device_copies import stored_array
from graphops.predict.predictors import PREDICTORS, Arrays
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.scoring.calibration import Blend, activate, fit_blend

# The standard deviations of the priors on the blend's weights and bias, around an even blend. Both are judgements.
_PRIOR_SPREADS = (0.35, 0.2)
_MIN_WEIGHT_SHARE = 0.08  # A predictor with a smaller share of the blend's weight is dropped. This is a judgement.


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {prefix + name: values for name, values in arrays.items()}


def add_arrays(writer: BundleWriter, arrays: Arrays) -> None:
    """Copy arrays from any device, and store them in a bundle."""
    for name, values in zip(arrays, all_on_host(arrays.values()), strict=True):
        writer.add(name, values)


def stored_on(device: str, ref: BundleRef, prefix: str) -> Arrays:
    """Load a bundle's arrays under `prefix`, with the matrices on the device and the others on the host."""
    arrays = Bundle(ref).arrays(prefix)
    return arrays | {name: stored_array(device, ref, prefix + name) for name, each in arrays.items() if each.ndim == 2}


@dataclass(frozen=True)
class Stack:
    """A fitted blend of predictors. `arrays` holds each member's parameters under its name, and the blend's."""

    arrays: Arrays
    kind: TargetKind

    @property
    def members(self) -> list[str]:
        return [kind.name for kind in PREDICTORS if f"{kind.name}/weight" in self.arrays]

    @property
    def used(self) -> list[str]:
        """The members with a non-zero weight, or the first member if there is none."""
        return [name for name in self.members if self.arrays[f"{name}/weight"][0]] or self.members[:1]

    def member_logits(self, name: str, x: Array) -> Array:
        return PREDICTORS[name]().logits(under(f"{name}/", self.arrays), x)

    def weighted_logits(self, x: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the members' logits, before the bias and the activation."""
        return np.sum([float(self.arrays[f"{name}/weight"][0]) * self.member_logits(name, x) for name in self.used], 0)

    def __call__(self, x: Array) -> Array:
        """Predict probabilities, or the values of real targets, on the device of `x`."""
        return self.blended({name: self.member_logits(name, x) for name in self.used})

    def with_blend_of(self, other: "Stack") -> "Stack":
        """Return this stack's members under the other's weights and bias, or itself if it lacks one of its members."""
        if not set(other.used) <= set(self.members):
            return self
        weights = {f"{name}/weight": other.arrays.get(f"{name}/weight", np.zeros(1)) for name in self.members}
        return Stack({**self.arrays, **weights, "bias": other.arrays["bias"]}, self.kind)

    def blended(self, logits: Mapping[str, Array]) -> Array:
        """Combine the members' logits into predictions. Real targets are clipped to their range in training."""
        first = logits[self.used[0]]
        bias, scale, shift = (to_device_of(self.arrays[name], first) for name in ("bias", "scale", "shift"))
        terms = (float(self.arrays[f"{name}/weight"][0]) * logits[name] for name in self.used)
        output = cast(activate(sum(terms, bias), self.kind) * scale + shift, "float32")
        if "least" in self.arrays:
            return output.clip(to_device_of(self.arrays["least"], first), to_device_of(self.arrays["most"], first))
        return output


class Trial(NamedTuple):
    """The validation results of a stack's members: their logits for held-out rows, and where each stopped early."""

    logits: Mapping[str, np.ndarray]
    y: np.ndarray  # The labels of those rows, standardised for regression.
    iterations: Mapping[str, int]


def blend_arrays(
    logits: Mapping[str, np.ndarray], y: np.ndarray, kind: TargetKind, distinct_share: float = 1.0
) -> dict[str, np.ndarray]:
    """Fit the members' weights and the bias, drop the members with a small weight, and fit the rest again.

    `distinct_share` is the number of distinct entities as a share of the rows. A lower one keeps the weights more even.
    """
    spreads = _PRIOR_SPREADS[0] * distinct_share**0.5, _PRIOR_SPREADS[1]

    def blend_of(names: list[str]) -> Blend:
        stacked = np.stack([logits[name] for name in names])
        return fit_blend(
            stacked, y, kind, Blend(np.full(len(names), 1 / len(names)), np.zeros(stacked.shape[2])), spreads
        )

    weights = blend_of(list(logits)).weights
    kept = [name for name, weight in zip(logits, weights, strict=True) if weight >= _MIN_WEIGHT_SHARE * weights.sum()]
    blend = blend_of(kept)
    by_name = dict.fromkeys(logits, 0.0) | dict(zip(kept, blend.weights, strict=True))
    arrays = {f"{name}/weight": np.array([weight], np.float32) for name, weight in by_name.items()}
    return arrays | {"bias": blend.bias.astype(np.float32)}
