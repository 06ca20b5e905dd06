"""Infers whether a label column holds classes or a quantity, and which of its values mean "unknown".

The thresholds in this file are judgements. `graph.label_kind` and `graph.unlabelled` override what it infers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphops.errors import InputError

_UNKNOWN_WORDS = {"\\n", "null", "nan", "na", "n/a", "<na>", "unknown", "unlabelled", "unlabeled", "?", "-"}
_SENTINELS = (-1, -9, -99, -999, -9999)  # the customary codes for a missing number
_MIN_QUANTITY_VALUES = 6  # with fewer distinct values, whole numbers are treated as classes
_MANY_VALUES = 20  # more distinct values than this suggest a quantity


def known_classes(words: list[str], where: str) -> list[str]:
    """Return the distinct labels without those that mean "unknown", such as "n/a".

    If that would leave fewer than two classes, all the labels are kept. `where` names the column in errors.
    """
    has_codes = any(len(word) == 2 and word.isupper() and word != "NA" for word in words)  # as in EU, NA, SA
    known = [word for word in words if word.strip().casefold() not in _UNKNOWN_WORDS or (word == "NA" and has_codes)]
    if "None" in known and len(known) > 2:
        raise InputError(
            f"{where} holds the label 'None'. Set graph.unlabelled to 'None' if that means unknown, or else "
            "graph.label_kind to classes"
        )
    return known if len(known) > 1 else words


def find_sentinel(values: list[Any], where: str, *, is_whole: bool) -> int | None:
    """Return the number that stands for an unknown label among the sorted distinct `values`, or None.

    It must be a customary code and the only negative value, as -1 is in many benchmark files. Among a few values that
    are not all whole (`is_whole`), -1 is taken to be a real value.
    """
    if len(values) < 3 or values[0] not in _SENTINELS or values[1] < 0:
        return None
    if values == [-1, 0, 1]:
        raise InputError(
            f"{where} holds -1, 0 and 1. Set graph.unlabelled to -1 if that means unknown, or else graph.label_kind "
            "to classes"
        )
    return int(values[0]) if is_whole or values[0] < -1 or len(values) > _MANY_VALUES else None


def is_quantity(rows_by_value: Mapping[float, int]) -> bool:
    """Return whether whole-number labels are counts or measurements, given the number of rows with each value.

    Class codes are usually consecutive, with frequencies in no particular order. A quantity has gaps between rare
    values, or a histogram with one peak and a thin tail.
    """
    if len(rows_by_value) < _MIN_QUANTITY_VALUES:
        return False
    values = np.array(sorted(rows_by_value))
    rows = np.array([rows_by_value[value] for value in values])
    has_gaps = values[-1] - values[0] >= 1.25 * len(values)
    if len(values) > _MANY_VALUES and has_gaps and (np.quantile(rows, 0.25) <= 3 or len(values) > 10 * _MANY_VALUES):
        return True
    if has_gaps and np.median(rows) == 1:  # most values occur once, so they could not be learnt as classes
        return True
    has_thin_tail = rows[-1] <= 0.02 * rows.sum() and rows[-1] <= 0.1 * rows.max()
    tapers_off = rows[-1] <= 3 or 2 * rows[-1] <= rows[-2] or values[-1] - values[-2] > 1
    return bool(has_thin_tail and tapers_off and _has_one_peak(rows[1:] if values[0] == 0 else rows))


def _has_one_peak(rows: np.ndarray) -> bool:
    """Return whether a histogram is unimodal, up to sampling noise.

    The square root of a Poisson count has a standard deviation of about 0.5, so a rise of over 3 is not noise.
    """
    roots = np.sqrt(rows)
    peak = int(rows.argmax())
    slopes = roots[peak::-1], roots[peak:]
    return all((slope - np.minimum.accumulate(slope)).max() <= 3 for slope in slopes)
