"""Detects a value that is filled in later, such as `paid` on an invoice or `cancelled` on a customer.

Take the entities with the newest events as of some date. On an earlier date, some of them already carry the value,
because the export knows what became of them. On the day of the export, hardly any do: the value has *vanished*. A
one-sided binomial test compares the two shares.

A *panel* holds the features of the same entities on all of those dates. A *wait* is a column with the time since an
entity's last event. A *flag* marks the rows that have some value, such as "is empty" or "is in the top quarter".
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from graphops.leaks.evidence import Evidence, Panel
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import BY_CHANCE, tolerated_chance
from graphops.leaks.thresholds import LEAST_ROWS, RARER
from graphops.tables.features import LAST, SCHEDULED, Origin

# The numbers of most recently active entities to test. There are several, since a value may take an hour or a month to
# arrive.
_NEWEST = (16, 48, 150, 450, 1400)
_NAMES_A_CHANGE = re.compile(r"(?i)updat|modif|chang|edit|last|latest|recent")


class Decline(NamedTuple):
    """How much rarer a value has become at the end of the data, and the chance of that by sampling error."""

    share: float  # the share of the most recently active entities that have the value, at the end of the data
    usual: float  # the same share on the earlier dates
    p_value: float


def vanished_values(evidence: Evidence, deciding: Collection[Origin] = ()) -> Iterator[Finding]:
    """Yield the columns with a vanished value, if they predict the labels or are used to compute them.

    `deciding` holds the columns from which the labels are computed.
    """
    # Rows after the last question may differ for reasons of their own, so there only the very newest events count.
    for panel, counts in zip(evidence.panels, (_NEWEST, _NEWEST[:3]), strict=False):
        for wait in evidence.waits:
            for dates in _most_recently_active(panel, wait, counts):
                for column, flags in _candidate_flags(evidence, wait, dates):
                    decline = decline_of(flags, is_of_events=column not in evidence.undated)
                    if decline and _counts_against(evidence, column, decline, deciding):
                        yield Finding(evidence.suspects[column], _describe(evidence, column, decline))


def decline_of(flags: list[np.ndarray], *, is_of_events: bool = False) -> Decline | None:
    """Return how a flag has declined if it is far rarer in `flags[0]` than in each of the others, or else None.

    A value that comes and goes, such as the name of a campaign, does not count. It is missing on some earlier date too,
    or is found there only on old events. So with `is_of_events`, it must be common in the newer half of each earlier
    date's rows. The flags of each date are in order, the entity with the newest event first.
    """
    now, *earlier = flags
    share = now.mean()
    usual = sum(each.sum() for each in earlier) / (sum(map(len, earlier)) + 1)

    def is_rarer(than: float, times: float) -> bool:
        """Return whether the odds of the flag are now lower, by the factor `times`, than at the share `than`."""
        return share < than and times * share * (1 - than) <= than * (1 - share)

    newer = [each[: (len(each) + 1) // 2] for each in earlier] if is_of_events else earlier
    has_gone = is_rarer(usual, RARER) and all(is_rarer(each.mean(), RARER**0.5) for each in newer)
    return Decline(share, usual, bdtr(now.sum(), len(now), usual)) if has_gone else None


def _most_recently_active(panel: Panel, wait: int, counts: Sequence[int]) -> Iterator[list[np.ndarray]]:
    """Yield, for each of `counts`, the rows of about that many most recently active entities on each date.

    The final date comes first. Its rows set a limit on the time since the last event, which all dates then share.
    """
    dates = [
        rows[np.argsort(rows[:, wait], kind="stable")[: np.isfinite(rows[:, wait]).sum()]]
        for rows in (panel.final, *panel.earlier)
    ]
    if min(map(len, dates)) < LEAST_ROWS:
        return
    for count in np.unique(np.minimum(counts, len(dates[0]))):
        # Where events come in batches, as monthly invoices do, an earlier date may have had none as new.
        limits = (max(dates[0][count - 1, wait], rows[LEAST_ROWS - 1, wait]) for rows in dates)
        yield [rows[: rows[:, wait].searchsorted(limit, "right")] for rows, limit in zip(dates, limits, strict=True)]


def _candidate_flags(evidence: Evidence, wait: int, dates: list[np.ndarray]) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Yield the values that could vanish: each as a column, and as whether the rows of each date have that value."""
    categories: dict[tuple[Origin, tuple[str, ...]], list[int]] = {}
    for column, origin in evidence.suspects.items():
        feature = evidence.features[column]
        is_of_last_event = feature.statistic == LAST and feature.path[:1] == evidence.features[wait].path
        is_undated = column in evidence.undated or not feature.is_dated
        if not (is_of_last_event or is_undated) or column in evidence.of_peers:
            continue
        values = [rows[:, column] for rows in dates]
        if feature.is_category:
            yield column, [each > 0 for each in values]
            if is_undated:
                categories.setdefault((origin, feature.path), []).append(column)
            continue
        is_a_time = feature.is_date or feature.window == SCHEDULED
        for flags in value_flags(values, has_values=not is_a_time, has_extremes=not is_undated):
            yield column, flags
    for columns in categories.values():  # This flag marks any category of a column, such as any reason for leaving.
        yield max(columns, key=evidence.explained_share), [np.nansum(rows[:, columns], axis=1) > 0 for rows in dates]


def value_flags(values: list[np.ndarray], *, has_values: bool = True, has_extremes: bool) -> Iterator[list[np.ndarray]]:
    """Yield each flag that could vanish from a column, as one mask for each date. The first date is the latest.

    Without `has_values`, only whether a cell is filled is compared. With `has_extremes`, so are the lowest and the
    highest quarter. A number that is still growing, such as the days until a payment, lacks those.
    """
    yield [np.isnan(each) for each in values]
    yield [~np.isnan(each) for each in values]
    if not has_values:
        return
    earlier = np.concatenate(values[1:])
    usual = _commonest(earlier)
    yield [each == usual for each in values]
    yield [np.isfinite(each) & (each != _commonest(each)) for each in values]
    if has_extremes:
        low, high = _quartiles(earlier)
        yield [each < low for each in values]
        yield [each > high for each in values]


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return distinct[counts.argmax()] if len(counts) else np.nan


def _quartiles(values: np.ndarray) -> np.ndarray:
    known = values[np.isfinite(values)]
    return np.quantile(known, [0.25, 0.75]) if len(known) else np.full(2, np.nan)


def _is_overwritten_date(evidence: Evidence, column: int) -> bool:
    """Return whether a column is a date such as `updated_at`, which each later change overwrites.

    It is hidden from a question whose entity did more later, and so gives that away.
    The rows cannot tell it from a date that everyone gets once, such as `signed_at`, so this goes by its name.
    """
    return evidence.features[column].is_date and bool(_NAMES_A_CHANGE.search(evidence.suspects[column].column or ""))


def _counts_against(evidence: Evidence, column: int, decline: Decline, deciding: Collection[Origin]) -> bool:
    """Return whether a decline is reason to leave a column out. One that does not bear on the labels does no harm."""
    if evidence.suspects[column] in deciding or _is_overwritten_date(evidence, column):
        return decline.p_value < BY_CHANCE
    has_gone_entirely = decline.share == 0  # Only then does weaker evidence count, as it must in a small table.
    if decline.p_value >= tolerated_chance(has_gone_entirely):
        return False
    # The more a column explains, the more harm it can do, and the weaker the evidence against it may be.
    explained = evidence.explained_share(column)
    return explained > 0 and decline.p_value < tolerated_chance(explained * has_gone_entirely)


def _describe(evidence: Evidence, column: int, decline: Decline) -> str:
    """Return the evidence against a column as a sentence for the report."""
    share, usual, _ = decline
    if evidence.features[column].is_date:
        return (
            "later dates seem to overwrite earlier ones. Of the entities that were active just before an earlier "
            f"cutoff, {usual:.0%} were still waiting for this date then, or else already had it. Of those that were "
            f"active at the end of the data, that is true of only {share:.0%}"
        )
    return (
        f"it seems to be filled in or changed later. One of its values, such as a mark for those who have left, is "
        f"found in {usual:.0%} of the entities that were active at an earlier date, but in only {share:.0%} of those "
        "that are active at the end of the data"
    )
