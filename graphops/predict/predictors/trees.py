"""The `trees` predictor."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from graphops.errors import InputError
from graphops.matrix.arrays import Array, is_on_host, on_host, take_columns, to_device_of
from graphops.predict.predictors.base import Arrays, Examples, Fit, Predictor, Role
from graphops.predict.tree_tables import TreeTables
from graphops.runtime.gpu_turns import gpu_released

_MIN_LABELS = 200  # `auto` tries trees from this many labels on; a judgement
_MAX_TARGET_COLUMNS = 20  # a judgement that bounds the time, since each class or target needs its own trees
# The most boosting rounds, and the rounds without improvement before stopping. Both are judgements.
_ROUNDS = 600
_PATIENCE = 20
_MANY_ROWS = 2000  # From about this many rows, predicting with `TreeTables` repays its setup.
_MANY_LABELS = 20_000  # with this many labels, noise matters less and the learning rate can be higher; a judgement
_MANY_LABELS_LEARNING_RATE = 0.1
# On a graph, trees are seldom the strongest predictor. On the training folds of ten graphs, larger steps for them and
# the MLP took about 0.6 of the time at the same log loss.
_GRAPH_LEARNING_RATE_FACTOR = 1.6
# The first three settings make a fit reproducible bit for bit.
REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
# The step sizes were chosen on the training rows of the graphs in docs/predictions.md. The rest are judgements.
_SETTINGS = REPEATABLE | {
    "learning_rate": 0.06,
    "num_leaves": 8,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "lambda_l2": 5.0,
    "max_bin": 63,
    "bin_construct_sample_cnt": 5000,  # rows, which is plenty for so few bins. By default, binning took half of a fit.
}
# The Tweedie loss lies between Poisson and gamma. It suits many zeros, a long tail, and errors that grow with the mean.
_TWEEDIE_SETTINGS = {"objective": "tweedie", "tweedie_variance_power": 1.2, "max_bin": 255}


@dataclass(frozen=True)
class Trees(Predictor):
    """Gradient-boosted trees from LightGBM, on the CPU. They read the `NARROW` columns, and are stored as text."""

    name = "trees"
    order = 2

    def suits(self, examples: Examples) -> bool:
        is_small = examples.columns <= _MAX_TARGET_COLUMNS
        return len(examples.y) >= _MIN_LABELS and is_small and len(examples.having(Role.NARROW)) > 0

    def fit(self, examples: Examples, iterations: int | None = None) -> Fit:
        used = examples.having(Role.NARROW)
        used = used if len(used) else examples.having(Role.EMBEDDING | Role.OWN)
        if examples.kind == "classes":
            multiclass = {"objective": "multiclass", "num_class": examples.columns, "learning_rate": 0.1}
            tasks = [(examples.y, multiclass if examples.columns > 2 else {"objective": "binary"})]
        elif examples.origin is not None:
            tasks = [((examples.y[:, 0] - examples.origin).clip(0), _TWEEDIE_SETTINGS)]
        else:
            tasks = [(y, {"objective": "l2" if examples.kind == "real" else "binary"}) for y in examples.y.T]
        x = on_host(take_columns(examples.x, used))
        boosters = [_train(examples, x, y, settings, iterations) for y, settings in tasks]
        arrays = {
            f"text{i}": np.frombuffer(each.model_to_string().encode(), np.uint8) for i, each in enumerate(boosters)
        }
        arrays |= {"used": used, "columns": np.array([examples.columns, len(boosters)])}
        arrays |= {} if examples.origin is None else {"origin": np.array([examples.origin])}
        rounds = np.mean([each.best_iteration or each.current_iteration() for each in boosters])
        return Fit(arrays, _logits(arrays, x[examples.held], np.arange(len(used))), int(rounds))

    def logits(self, fitted: Arrays, x: Array) -> Array:
        used = fitted["used"]
        if is_on_host(x):
            return _logits(fitted, x, used)
        return to_device_of(_logits(fitted, on_host(take_columns(x, used)), np.arange(len(used))), x)


@gpu_released()
def _logits(fitted: Arrays, x: np.ndarray, used: np.ndarray) -> np.ndarray:
    columns, count = fitted["columns"]
    if not len(x):
        return np.empty((0, columns), np.float32)
    texts = [fitted[f"text{i}"].tobytes() for i in range(count)]
    if len(x) >= _MANY_ROWS and x.dtype == np.float32 and not np.isnan(x.min()):
        scores = np.hstack([_tables_of(text).raw_scores(x, used) for text in texts])
    else:
        narrow = take_columns(x, used)
        scores = np.column_stack([booster_of(text).predict(narrow, raw_score=True, num_threads=1) for text in texts])
    scores = np.exp(scores) + fitted["origin"] if "origin" in fitted else scores
    # A binary model gives one column of log odds, which is split into the logits of the two classes.
    return (scores if scores.shape[1] == columns else scores * [-0.5, 0.5]).astype(np.float32)


@gpu_released()
def _train(examples: Examples, x: np.ndarray, y: np.ndarray, task: dict[str, Any], iterations: int | None) -> Any:
    """Train one booster, stopping early on the validation rows if there are any."""
    lightgbm = import_lightgbm()
    held = examples.held
    settings = _SETTINGS | task | {"seed": examples.seed % 2**31, "min_data_in_leaf": min(20, len(y) // 10 + 1)}
    if len(y) >= _MANY_LABELS:
        settings["learning_rate"] = _MANY_LABELS_LEARNING_RATE
    rate_factor = 1 if examples.rows_repeat else _GRAPH_LEARNING_RATE_FACTOR
    settings["learning_rate"] *= rate_factor
    if x.shape[1] < 10:  # with so few features, subsampling would hide the useful ones from most trees
        settings["feature_fraction"] = 1.0
    dataset = lightgbm.Dataset(x[~held], y[~held], params=settings)
    if not held.any():
        return lightgbm.train(settings, dataset, iterations or _ROUNDS)
    stop = lightgbm.early_stopping(int(_PATIENCE / rate_factor), verbose=False, min_delta=1e-4)
    return lightgbm.train(settings, dataset, _ROUNDS, [dataset.create_valid(x[held], y[held])], callbacks=[stop])


@lru_cache(maxsize=64)
def booster_of(text: bytes) -> Any:
    """Parse a stored LightGBM model. The result is cached, since parsing is slow."""
    return import_lightgbm().Booster(model_str=text.decode())


@lru_cache(maxsize=64)
def _tables_of(text: bytes) -> TreeTables:
    return TreeTables.of(booster_of(text).dump_model())


def import_lightgbm() -> Any:
    """Import LightGBM, explaining how to fix a missing OpenMP library."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot be loaded ({error}). It needs the system's OpenMP library, which slim images lack: "
            "install libgomp1 with apt, or libgomp with dnf or apk"
        ) from error
    return lightgbm
