"""Scaling feature columns of any unit and distribution to a common scale, independently of their units.

Each transformation maps 0 to 0, so that sparse rows stay sparse. Later centring removes the offset that this adds.
"""

from collections.abc import Mapping

import numpy as np

from graphops.io.features import Numeric

# The ways in which a column is scaled. Recipes store these numbers.
CONSTANT = 0
SPARSE = 1
STANDARD = 2
QUANTILE = 3
TREATMENTS = {
    CONSTANT: "left out, as constant",
    SPARSE: "scaled by its typical non-zero value",
    STANDARD: "standardised",
    QUANTILE: "mapped to normal quantiles",
}
# The values of the next five constants are judgements.
_LEVELS = np.linspace(-2.75, 2.75, 45)  # the knots of the quantile transform, in standard deviations
_CLIP = 5.0  # the largest magnitude of a standardised value
_MAX_SKEW = 0.5  # a column that is more skewed than this is mapped to normal quantiles
_MAX_KURTOSIS = 5.0  # so is one with heavier tails; a normal distribution has 3
_BAG_COLUMNS = 256  # at least this many sparse columns are treated as a bag of words

Scaling = Mapping[str, np.ndarray]


def fit_scaling(rows: Numeric, *, sparse_bags: bool = True) -> dict[str, np.ndarray]:
    """Choose how to scale each column of a sample, and return the parameters for `apply_scaling`.

    A column that is at least half zeros, or has one non-zero value, is divided by the geometric mean of its non-zero
    magnitudes. A skewed or heavy-tailed column is mapped to normal quantiles, and any other is standardised. With
    `sparse_bags`, a large number of sparse columns is weighted by TF-IDF.
    """
    from scipy import sparse, special

    by_column = sparse.csc_array(rows)
    by_column.eliminate_zeros()
    count, width = rows.shape
    kinds = np.full(width, CONSTANT, np.int8)
    centres = np.zeros(width)
    spreads = np.ones(width)
    idf = np.ones(width)
    knots = []
    knot_ranks = np.around((count - 1) * special.ndtr(_LEVELS)).astype(int)
    for column in np.flatnonzero(np.diff(by_column.indptr)):
        nonzero = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]].astype(np.float64)
        if len(nonzero) < count and (2 * len(nonzero) <= count or np.ptp(nonzero) == 0):
            kinds[column] = SPARSE
            spreads[column] = np.exp(np.log(np.abs(nonzero)).mean())
            multiples = nonzero / np.abs(nonzero).min()
            if np.allclose(multiples, multiples.round(), atol=1e-3):  # only counts get an IDF weight
                idf[column] = np.log(count / len(nonzero))
            continue
        values = np.append(nonzero, np.zeros(count - len(nonzero)))
        if np.ptp(values) == 0:
            continue
        centres[column] = values.mean()
        spreads[column] = values.std()
        standard = (values - centres[column]) / spreads[column]
        kinds[column] = STANDARD
        squares = np.square(standard)
        if abs(squares @ standard) / count > _MAX_SKEW or squares @ squares / count > _MAX_KURTOSIS:
            kinds[column] = QUANTILE
            knots.append(np.sort(values)[knot_ranks])
    is_sparse = kinds == SPARSE
    # Sparse values pass through arcsinh, and this weight maps a typical one to 1. Standardised columns get the weight
    # 1. The others get 0, since they are constant or are overwritten by their quantiles.
    weights = np.where(is_sparse, 1 / np.arcsinh(1), kinds == STANDARD)
    length = 0.0  # the length to which each row's sparse columns are rescaled, or 0 for no rescaling
    if sparse_bags and is_sparse.sum() >= _BAG_COLUMNS:  # TF-IDF, with rows rescaled to their typical length
        weights *= idf
        length = np.sqrt(np.diff(by_column.indptr)[is_sparse].sum() / count)
    fitted = {"kinds": kinds, "centres": centres, "spreads": spreads, "weights": weights, "length": np.array([length])}
    return fitted | {"knots": np.reshape(knots, (-1, len(_LEVELS)))}


def apply_scaling(rows: Numeric, scaling: Scaling) -> Numeric:
    """Scale dense or sparse rows with the parameters from `fit_scaling`."""
    from scipy import sparse

    (length,) = scaling["length"]
    is_dense = isinstance(rows, np.ndarray)
    if is_dense and not length:
        return _scale_values(rows, np.arange(rows.shape[1]), scaling, None)
    scaled = sparse.csc_array(rows, copy=True)
    columns = np.repeat(np.arange(rows.shape[1]), np.diff(scaled.indptr))
    scaled.data = _scale_values(scaled.data, columns, scaling, scaled.indptr)
    if length:
        in_bag = np.flatnonzero(scaling["kinds"][columns] == SPARSE)
        entry_rows = scaled.indices[in_bag]
        lengths = np.sqrt(np.bincount(entry_rows, scaled.data[in_bag].astype(np.float64) ** 2))
        scaled.data[in_bag] *= length / lengths.clip(1e-30)[entry_rows]
    return scaled.tocsr()


def _scale_values(values: np.ndarray, columns: np.ndarray, scaling: Scaling, starts: np.ndarray | None) -> np.ndarray:
    """Scale each value by its column's parameters.

    `values` are dense rows, or else the entries of a CSC matrix whose columns begin at `starts`.
    """
    kinds = scaling["kinds"][columns]
    centres, spreads = (scaling[name].astype(np.float32)[columns] for name in ("centres", "spreads"))
    with np.errstate(over="ignore"):
        scaled = (values - centres) / spreads
    np.arcsinh(scaled, out=scaled, where=kinds == SPARSE)
    scaled.clip(-_CLIP, _CLIP, out=scaled)
    scaled -= (-centres / spreads).clip(-_CLIP, _CLIP)  # shifts the columns so that 0 maps to 0
    scaled *= scaling["weights"].astype(np.float32)[columns]
    for column, knots in zip(np.flatnonzero(scaling["kinds"] == QUANTILE), scaling["knots"], strict=True):
        distinct, place = np.unique(knots, return_inverse=True)
        levels = np.bincount(place, _LEVELS) / np.bincount(place)  # tied knots get the mean of their levels
        in_column = np.s_[:, column] if starts is None else np.s_[starts[column] : starts[column + 1]]
        scaled[in_column] = np.interp(values[in_column], distinct, levels) - np.interp(0, distinct, levels)
    return scaled
