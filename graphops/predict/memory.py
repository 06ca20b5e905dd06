"""The memory that fitting one model takes. `benchmarks.memory` compares it with measured peaks."""

_FLOAT32 = 4
_FLOAT64 = 8
# The copies of the feature matrix that exist at once while the linear model is fitted: the rows as they were gathered,
# the fold's rows, their scaled columns, and two copies in float64 inside the ridge, which count double.
_COPIES_TO_FIT = 7
# Features that arrive as named columns are also held as a table, as a matrix, imputed, and scaled.
_COPIES_TO_SCALE = 4
_COPIES_OF_LABELS = 4  # in float64: the labels, the outputs, the residuals and the leave-one-out outputs
_COPIES_OF_GRAM_MATRIX = 5  # in float64: the matrix, its eigenvectors, and the eigensolver's workspace


def fit_memory(rows: int, features: int, outputs: int = 0, *, needs_scaler: bool = False) -> int:
    """Return the peak bytes of fitting a classifier or a regressor.

    Args:
        rows: The number of training examples.
        features: The number of feature columns.
        outputs: The number of classes or targets, where that is not negligible beside the features.
        needs_scaler: Whether the features are named columns with missing values, and not yet a matrix.
    """
    feature_bytes = (_COPIES_TO_FIT + _COPIES_TO_SCALE * needs_scaler) * _FLOAT32 * rows * features
    label_bytes = _COPIES_OF_LABELS * _FLOAT64 * rows * outputs
    gram_bytes = _COPIES_OF_GRAM_MATRIX * _FLOAT64 * min(rows, features) ** 2
    return feature_bytes + label_bytes + gram_bytes
