"""80% prediction intervals for a number, by split conformal prediction within bins of the predicted value."""

import numpy as np

from graphops.predict.predictors import Arrays

INTERVALS = "intervals/"  # the prefix of the intervals among a model's arrays

_COVERAGE = 0.8
# The shares of the errors to leave out on each side, from which the one with the best coverage is chosen. A tenth on
# each side covers too much where many labels equal the minimum, as zeros do, since none can fall below the interval.
_TAILS = np.arange(0.08, 0.2, 0.005)
# The most bins, and the fewest rows in each. Both are judgements.
_MOST_BINS = 10
_BIN_ROWS = 120


def fit_intervals(predicted: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """Bin held-out predictions, and return each bin's mean as `knots`, and two quantiles of its `errors`."""
    bins = int(np.clip(len(y) // _BIN_ROWS, 1, _MOST_BINS))
    edges = np.unique(np.quantile(predicted, np.arange(1, bins) / bins, method="lower"))
    bin_of_row = edges.searchsorted(predicted)
    members = [bin_of_row == number for number in np.unique(bin_of_row)]
    knots = np.array([predicted[rows].mean() for rows in members])

    def without_tails(tail: float) -> dict[str, np.ndarray]:
        errors = [np.quantile(y[rows] - predicted[rows], (tail, 1 - tail), method="weibull") for rows in members]
        return {"knots": knots, "errors": np.array(errors)}

    def coverage_error(fitted: Arrays) -> float:
        low, high = intervals(fitted, predicted, y.min(), y.max())
        # Each bin's two quantiles were fitted on these rows, which flatters the coverage by about two rows a bin.
        return abs(((low <= y) & (y <= high)).mean() - _COVERAGE - 2 * len(knots) / len(y))

    return min(map(without_tails, _TAILS), key=coverage_error)


def intervals(fitted: Arrays, predicted: np.ndarray, least: float, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and the high end of each interval, within the labels' range and always around the prediction.

    Past the last bin, the interval of a non-negative amount widens with the square root of the prediction.
    """
    knots = fitted["knots"]
    growth = np.maximum(predicted / knots[-1], 1) ** 0.5 if least >= 0 < knots[-1] else 1
    low, high = (predicted + growth * np.interp(predicted, knots, side) for side in fitted["errors"].T)
    low = low.clip(least, predicted)
    high = high.clip(predicted, np.maximum(most, predicted))
    return low.astype(np.float32), high.astype(np.float32)
