"""Stacking: several predictors, blended and calibrated on rows that they were not trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.hashing import generator
from graphops.matrix.arrays import Array, all_on_host, beside, cast
from graphops.matrix.device_copies import stored_array
from graphops.predict.predictors import PREDICTORS, Arrays, Examples, Predictor
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.scoring.calibration import Blend, activate, as_matrix, fit_blend, thresholds_for_rare

# The standard deviations of the priors on the blend's weights and bias, around an even blend. Both are judgements.
_PRIOR_SPREADS = (0.35, 0.2)
_AMOUNT_SKEW = 1.0  # a non-negative target that is more skewed than this is treated as an amount; a judgement
_RECENTRING_STEPS = 8
_MIN_WEIGHT_SHARE = 0.08  # a predictor with a smaller share of the blend's weight is dropped; a judgement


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


def predictors_for(model: str, examples: Examples) -> list[Predictor]:
    """Return the predictor that `model` names, or for "auto" every one that suits the training set."""
    if model != "auto":
        return [PREDICTORS[model]()]
    return [kind() for kind in PREDICTORS if kind().suits(examples)]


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
        bias, scale, shift = (beside(self.arrays[name], first) for name in ("bias", "scale", "shift"))
        terms = (float(self.arrays[f"{name}/weight"][0]) * logits[name] for name in self.used)
        output = cast(activate(sum(terms, bias), self.kind) * scale + shift, "float32")
        if "least" in self.arrays:
            return output.clip(beside(self.arrays["least"], first), beside(self.arrays["most"], first))
        return output


class Trial(NamedTuple):
    """The validation results of a stack's members: their logits for held-out rows, and where each stopped early."""

    logits: Mapping[str, np.ndarray]
    y: np.ndarray  # the rows' labels, standardised if they are real
    iterations: Mapping[str, int]


def standardised(examples: Examples) -> tuple[Examples, dict[str, np.ndarray]]:
    """Standardise real targets. Also return the arrays that undo this, and the targets' range."""
    y = examples.y
    if examples.kind != "real":
        return examples, {"shift": np.zeros(1), "scale": np.ones(1)}
    shift = y.mean(axis=0, dtype=np.float64)
    spread = y.std(axis=0, dtype=np.float64)
    scale = np.where(spread > 0, spread, 1)
    standard = ((y - shift) / scale).astype(np.float32)
    is_amount = y.shape[1] == 1 and y.min() >= 0 and (standard**3).mean() > _AMOUNT_SKEW
    is_amount = is_amount and bool(y[~examples.held].any())
    origin = float(-shift[0] / scale[0]) if is_amount else None
    arrays = {"shift": shift, "scale": scale, "least": y.min(axis=0), "most": y.max(axis=0)}
    return replace(examples, y=standard, origin=origin), arrays


def fit_stack(examples: Examples, predictors: Sequence[Predictor]) -> Stack:
    """Fit and blend the predictors, holding out some of the given rows for early stopping and for the blend."""
    rows = len(examples.y)
    held = examples.held
    if not held.any():
        held = generator(examples.seed, "held").permutation(rows) < max(rows // 10, min(rows // 5, 300), 1)
    examples, arrays = standardised(replace(examples, held=held))
    fits = {each.name: each.fit(examples) for each in predictors}
    arrays |= _blend({name: fit.held_logits for name, fit in fits.items()}, examples.y[held], examples.kind)
    for name, fit in fits.items():
        arrays |= prefixed(f"{name}/", {**fit.arrays, "iterations": np.array([fit.iterations])})
    return Stack(arrays, examples.kind)


def try_stack(stack: Stack, x: Array, y: np.ndarray) -> Trial:
    """Run each member of a stack on held-out rows."""
    targets = (y - stack.arrays["shift"]) / stack.arrays["scale"] if stack.kind == "real" else y
    logits = dict(zip(stack.members, all_on_host(stack.member_logits(name, x) for name in stack.members), strict=True))
    return Trial(logits, targets, {name: int(stack.arrays[f"{name}/iterations"][0]) for name in stack.members})


def refit_stack(examples: Examples, trials: Sequence[Trial], distinct: float = 1.0) -> Stack:
    """Refit the members on every row, with the blend and the stopping points from the `trials`.

    `distinct` is the number of entities in the trials' rows, as a share of those rows. Repeated rows add little
    evidence, so a lower share keeps the weights closer to even.
    """
    names = [name for name in trials[-1].logits if all(name in trial.logits for trial in trials)]
    logits = {name: np.concatenate([trial.logits[name] for trial in trials]) for name in names}
    trial_labels = np.concatenate([trial.y for trial in trials])
    blend = _blend(logits, trial_labels, examples.kind, distinct)
    examples, arrays = standardised(replace(examples, held=np.zeros(len(examples.y), bool)))
    arrays["bias"] = blend["bias"]
    if examples.kind == "classes":
        blended = sum((blend[f"{name}/weight"] * logits[name] for name in names), blend["bias"])
        arrays["thresholds"] = thresholds_for_rare(activate(blended, "classes"), trial_labels)
    for name in [name for name in names if blend[f"{name}/weight"][0]] or names[:1]:
        iterations = int(np.ceil(np.median([trial.iterations[name] for trial in trials])))
        fit = PREDICTORS[name]().fit(examples, max(iterations, 1))
        arrays |= prefixed(f"{name}/", {**fit.arrays, "weight": blend[f"{name}/weight"]})
    return Stack(arrays, examples.kind)


def recentred(stack: Stack, x: np.ndarray, y: np.ndarray) -> Stack:
    """Recalibrate the stack so that its mean prediction on these rows equals their mean label.

    The blend's bias corrected for any shift in the held-out rows. The refitted members have since been trained on those
    rows, so keeping that bias would correct for it twice.
    """
    arrays = dict(stack.arrays) | {"bias": np.zeros_like(stack.arrays["bias"])}
    weights = {name: arrays[f"{name}/weight"] for name in stack.members}
    if stack.kind == "real" and (total := sum(weights.values())[0]) > 1:  # type: ignore[index]
        arrays |= {f"{name}/weight": weight / total for name, weight in weights.items()}
    logits = sum(float(arrays[f"{name}/weight"][0]) * stack.member_logits(name, x) for name in stack.used)
    label_means = as_matrix(y, len(arrays["bias"])).mean(axis=0, dtype=np.float64)
    for _ in range(_RECENTRING_STEPS):
        output = activate(logits + arrays["bias"], stack.kind) * arrays["scale"] + arrays["shift"]
        if stack.kind != "real":
            odds = [
                np.log(each.clip(1e-6)) - (stack.kind == "multilabel") * np.log((1 - each).clip(1e-6))
                for each in (label_means, output.mean(axis=0))
            ]
            arrays["bias"] = (arrays["bias"] + (odds[0] - odds[1]) * (label_means > 0)).astype(np.float32)
        elif (arrays["least"] >= 0).all():  # non-negative targets are corrected by a factor, and others by a shift
            factor = label_means / output.clip(arrays["least"], arrays["most"]).mean(axis=0).clip(1e-30)
            arrays |= {name: arrays[name] * factor for name in ("scale", "shift")}
        else:
            arrays["shift"] = arrays["shift"] + label_means - output.mean(axis=0)
    return Stack(arrays, stack.kind)


def _blend(
    logits: Mapping[str, np.ndarray], y: np.ndarray, kind: TargetKind, distinct: float = 1.0
) -> dict[str, np.ndarray]:
    """Fit the members' weights and the bias, drop the members with a small weight, and fit the rest again."""
    spreads = _PRIOR_SPREADS[0] * distinct**0.5, _PRIOR_SPREADS[1]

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
