"""The rules that propose foreign keys. A candidate's score is the points for its name plus those for its values."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from graphops.tables.dataset import Key
from graphops.tables.finding.candidates import ACCEPTED, RoleCandidate
from graphops.tables.finding.names import (
    Match,
    is_named_like_a_key,
    is_plural_of,
    match,
    nouns_of,
    squashed,
    subject_of,
    words_of,
)
from graphops.tables.finding.sample import NEARLY_ALL, PARENT_ROWS, SAMPLE_ROWS, Keys, TableSample

# Points for a name that matches the parent's, with a key suffix such as `_id` and without one.
_WITH_SUFFIX = {Match.EXACT: 4, Match.QUALIFIED: 3, Match.ABBREVIATED: 2, Match.NONE: 0}
_WITHOUT_SUFFIX = {Match.EXACT: 3, Match.QUALIFIED: 1, Match.ABBREVIATED: 1, Match.NONE: 0}
_SAME_NAME_OF_WORDS = 3  # The parent has a unique column of the same name, which holds text.
_SAME_NAME_OF_NUMBERS = 2  # The same, for a column that does not hold text.
_HIERARCHY = 2  # A name such as `parent_id` may point to the column's own table.
_ROLE = 1  # A name such as `sender_id` may point to any table.
_NAMES_ANOTHER_TABLE = -1  # The name matches a different table exactly.

# Points for the values.
_MOSTLY_MISSING = -2  # Fewer than half of them are keys of the parent.
_NEARLY_ALL_FOUND = 1
_NOT_BY_CHANCE = 2  # The keys are text or sparse integers, so a match is unlikely to be a coincidence.
_SPAN_THE_KEYS = 1  # They cover the whole range of the parent's consecutive keys.
_LIKE_A_COUNT = -2  # They are a few small numbers, as a quantity or a rating is.

_HIERARCHIES = {"parent", "reportsto"}
_ROLES = {
    *("sender", "receiver", "recipient", "payer", "payee", "src", "dst", "source", "target", "from", "to"),
    *("author", "owner", "buyer", "seller", "referrer", "referredby", "manager", "follower", "followee", "friend"),
    *_HIERARCHIES,
}

# These may be the schema's other word for a table's rows, unless some column calls that table by its own name.
_SYNONYMS = {"user", "client", "customer", "member"}

_MAJORITY = 0.5  # a simple majority
_KEY_RANGES = 10  # values span a table's keys if they fall in each tenth of them
_FEWEST_CODES = 3  # A match needs this many distinct words, since two such as Y and N turn up in unrelated columns.
_MOST_SHARED_COLUMNS = 6  # A key of two columns is sought among this many shared columns, which make 15 pairs.


class LinkTarget(NamedTuple):
    """What a foreign key points to. Without `columns`, that is the parent's primary key."""

    parent: str
    columns: Key


def propose_links(
    table: TableSample, column: str, tables: Mapping[str, TableSample], primary: Mapping[str, Key]
) -> Iterator[RoleCandidate[LinkTarget]]:
    """Yield the best candidate in each table that the column could point to.

    Args:
        table: The table that holds the column.
        column: The possible foreign key.
        tables: All tables by name, `table` included.
        primary: Each table's primary key, which is empty if it has none.
    """
    is_own_key = (column,) == primary[table.name]
    if squashed(column) == "id" or (is_own_key and match(column, table.name) == Match.EXACT):
        return
    exactly_named = [name for name in tables if match(column, name) == Match.EXACT]
    for parent in tables.values():
        if parent is table and (is_own_key or table.name in exactly_named):
            continue
        candidates = []
        for theirs, points, reason in _parent_columns_to_compare(
            table, column, parent, primary[parent.name], is_own_key=is_own_key
        ):
            if exactly_named and parent.name not in exactly_named:
                points = max(points + _NAMES_ANOTHER_TABLE, 0) if column == theirs else _NAMES_ANOTHER_TABLE
            if candidate := _score_values(table, column, parent, theirs, points, reason):
                candidates.append(candidate)
        if candidates:
            yield max(candidates, key=lambda candidate: candidate.score)


def _parent_columns_to_compare(
    table: TableSample, column: str, parent: TableSample, key: Key, *, is_own_key: bool
) -> Iterator[tuple[str, int, str]]:
    """Yield each column of the parent that is worth comparing, with the points and the reason that names give it."""
    points = _name_points(table, column, parent.name)
    for theirs in _columns_of_the_same_name(table, column, parent):
        same_name = _SAME_NAME_OF_WORDS if parent.holds_words(theirs) else _SAME_NAME_OF_NUMBERS
        yield theirs, max(points, same_name), "by its name" if (theirs,) == key else f"by the name of {theirs!r}"
    if len(key) == 1 and points:
        yield key[0], points, "by its name"
    elif is_own_key or parent is table or not parent.rows:
        return
    elif len(key) == 1:
        if is_named_like_a_key(column) or (parent.holds_words(key[0]) and table.holds_words(column)):
            yield key[0], 0, "by its values alone"
    elif not key and parent.columns and parent.rows <= SAMPLE_ROWS:
        codes = parent.columns[0]  # A lookup table starts with its codes, whatever it calls them.
        is_lookup = parent.holds_words(codes) and parent.is_unique((codes,))
        if is_lookup and table.holds_words(column) and not table.is_unique((column,)):
            yield codes, points, f"as it holds the codes in {codes!r}"


def _name_points(table: TableSample, column: str, parent: str) -> int:
    """Return the points that the column's name gives to a link to the parent's primary key."""
    is_same_table = parent == table.name
    closeness = match(column, parent)
    if is_same_table and closeness == Match.ABBREVIATED:
        closeness = Match.NONE
    points = (_WITH_SUFFIX if is_named_like_a_key(column) else _WITHOUT_SUFFIX)[closeness]
    if is_plural_of(column, parent):
        points = 0
    roles = {subject_of(column), *words_of(column)[:1]} if is_named_like_a_key(column) else {squashed(column)}
    if is_same_table and roles & _HIERARCHIES:
        return max(points, _HIERARCHY)
    is_synonym = roles & _SYNONYMS and all(match(other, parent) != Match.EXACT for other in table.columns)
    return max(points, _ROLE if roles & _ROLES or is_synonym else 0)


def _columns_of_the_same_name(table: TableSample, column: str, parent: TableSample) -> Iterator[str]:
    """Yield the parent's unique columns that the column is named after, such as `email` for `customer_email`."""
    if parent is table or not parent.rows:
        return
    for theirs in parent.columns:
        if squashed(column) not in {prefix + squashed(theirs) for prefix in ("", *nouns_of(parent.name))}:
            continue
        if not ((is_named_like_a_key(theirs) or parent.holds_words(theirs)) and parent.is_unique((theirs,))):
            continue
        # Of two tables with one row for each value, the smaller one holds details of the other.
        is_smaller = (table.rows, parent.name) < (parent.rows, table.name)
        is_detail = is_smaller and is_named_like_a_key(theirs) and not match(column, table.name)
        if is_detail or not table.is_unique((column,)):
            yield theirs


def _score_values(
    table: TableSample, column: str, parent: TableSample, theirs: str, points: int, reason: str
) -> RoleCandidate[LinkTarget] | None:
    """Add the points for the column's values to those for its name. Return None if the values cannot be ids."""
    if (keys := table.comparable_keys((column,), parent, (theirs,), PARENT_ROWS)) is None:
        return None
    own, others = keys
    target = LinkTarget(parent.name, (theirs,))
    if not len(own.present):  # An empty column neither confirms its name nor contradicts it.
        return RoleCandidate(target, points, reason)
    share = _share_found(own, others, parent)
    if share < _MAJORITY:
        why = _with_share(reason, share) if parent.rows else f"{reason}, though that table has no rows"
        return RoleCandidate(target, points + _MOSTLY_MISSING, why)
    if share >= NEARLY_ALL:
        points += _NEARLY_ALL_FOUND
    if not own.are_integers or _are_sparse(others):
        is_varied = len(own.distinct) >= (_KEY_RANGES if own.are_integers else _FEWEST_CODES)
        points += _NOT_BY_CHANCE if share >= NEARLY_ALL and is_varied else 0
    else:
        points += _range_points(own, others, is_named_like_a_key(column))
    return RoleCandidate(target, points, _with_share(reason, share))


def _share_found(own: Keys, others: Keys, parent: TableSample) -> float:
    """Return the share of the rows whose key the parent has.

    If the parent was read only in part, a key that is not found proves nothing, so any match gives a share of 1.
    """
    share = float(others.contain(own.present).mean()) if len(own.present) else 1.0
    is_partial = parent.is_excerpt or PARENT_ROWS <= len(others.values) < NEARLY_ALL * parent.rows
    return 1.0 if share and is_partial else share


def _are_sparse(keys: Keys) -> bool:
    """Return whether the keys skip most integers, so that other numbers are unlikely to match them by chance."""
    return len(keys.distinct) > 1 and np.median(np.diff(keys.distinct)) > 1 / _MAJORITY


def _range_points(own: Keys, others: Keys, has_key_suffix: bool) -> int:
    """Score where the values lie among consecutive keys.

    Where every table counts from 1, a large table has all the values of any column of small numbers. A foreign key
    reaches the end of its parent's keys, whereas a count or a rating repeats a few values at their start.
    """
    if len(others.distinct) < _KEY_RANGES:
        return 0
    is_used = [part.any() for part in np.array_split(own.contain(others.distinct), _KEY_RANGES)]
    if all(is_used):
        return _SPAN_THE_KEYS
    has_few_values = len(own.distinct) ** 2 < len(own.present)
    return _LIKE_A_COUNT if has_few_values and not has_key_suffix and not any(is_used[_KEY_RANGES // 2 :]) else 0


def _with_share(reason: str, share: float) -> str:
    return f"{reason}, and {np.floor(100 * share):.0f}% of its values are there"


def propose_two_column_link(
    table: TableSample, parent: TableSample, linked: set[str]
) -> tuple[Key, RoleCandidate[LinkTarget]] | None:
    """Return two columns that together identify a row of the parent, such as a store and an order's number there.

    `linked` holds the table's columns that are foreign keys already. Two tables that both point to the same two others
    are siblings, even if one of them has a single row for each pair.
    """
    parent_columns = {squashed(column): column for column in parent.columns}
    shared = [column for column in table.columns if squashed(column) in parent_columns and table.keys((column,))]
    for own in combinations(shared[:_MOST_SHARED_COLUMNS], 2) if parent.rows else ():
        theirs = tuple(parent_columns[squashed(column)] for column in own)
        unlinked = [column for column in own if column not in linked]
        is_coded = len(unlinked) == len(own) and any(map(table.holds_words, own))
        if not (is_coded or any(map(is_named_like_a_key, unlinked))):
            continue
        if any(parent.is_unique((column,)) for column in theirs) or not parent.is_unique(theirs):
            continue
        if table.is_unique(own) or not (keys := table.comparable_keys(own, parent, theirs, PARENT_ROWS)):
            continue
        if (share := _share_found(*keys, parent)) >= NEARLY_ALL:
            return own, RoleCandidate(
                LinkTarget(parent.name, theirs), ACCEPTED, _with_share("by the names of both", share)
            )
    return None
