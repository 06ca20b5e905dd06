"""Decides which of a row's own columns a row question may use, and which says when its outcome became known.

A row is open until its outcome is known, and settled from then on. A column that open rows lack, such as `paid_at`, is
filled in later and would leak the outcome, so it is hidden from the features.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict

from graphops.errors import InputError
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.rows import Tables
from graphops.tasks.outcome import Labelling, OutcomeReader
from graphops.tasks.row_groups import Groups, choose_groups


class LateColumns(TypedDict):
    """What the open rows show about a table's columns."""

    reasons: dict[str, str]  # The reason for leaving out each column that seems to be filled in later.
    proven: list[str]  # the columns that open rows already have
    unchecked: list[str]  # The unproven columns that may stay, because they hardly predict the outcome.
    empty: list[str]  # the columns that nearly all open rows lack
    known: str | None  # a date that settled rows have and open ones lack


# The leakage check for one table, given its name, its outcomes and its `sample_shares`. It lies in `graphops.leaks`.
FindLateColumns = Callable[[Tables, str, Labelling, Sequence[float]], Plan[LateColumns]]


class ColumnRoles(TypedDict):
    """The roles of the table's columns in a row question. A saved model keeps them."""

    hidden: dict[str, str]  # The reason for hiding each column, or "" where the user needs no explanation.
    known: str | None  # The column that says when each outcome became known.
    groups: Groups  # The columns by which earlier outcomes are grouped into features.
    ingredients: list[str]  # the hidden numbers that the outcome is computed from


def choose_roles(
    dataset: Dataset, of: str, outcome: OutcomeReader, late: LateColumns, known: str | None, *, has_settles: bool
) -> ColumnRoles:
    """Decide which columns a row may see. The outcome's own are hidden unless open rows prove to have them.

    `known` is the column that the job names, and `has_settles` is whether the job states how long outcomes take.
    """
    table = dataset.tables[of]
    file = table.files[0]
    fixed = _fixed_columns(dataset, of)
    advice = f"If it never changes after its row is created, add it to graph.tables.{of}.fixed"
    hidden = {column: f"{why}. {advice}" for column, why in late["reasons"].items() if file.column(column) not in fixed}
    outcome_columns = outcome.columns
    # If one of the outcome's columns is empty in open rows, that explains why they are open, and the others may stay.
    is_explained = any(column in late["empty"] for column in outcome_columns)
    for column in outcome_columns:
        if len(outcome_columns) == 1 or column in late["empty"]:
            hidden[column] = ""  # This needs no explanation.
        elif not (column in fixed or (is_explained and column in late["proven"])):
            hidden[column] = f"the outcome is computed from it. {advice}"
    known = known or late["known"]
    if known:
        hidden[known] = ""
    for column in (*table.id, *([table.clock.column] if table.clock else [])):
        hidden.pop(file.column(column) or column, None)
    kinds = {each.name: each.kind for each in table.features.columns}
    if not (known or has_settles):
        for column in (column for column in outcome_columns if column in hidden and kinds.get(column) == "time"):
            raise InputError(
                f"question.outcome reads the time {column!r}, and no open row shows when an outcome becomes known. "
                "Set question.known to the column that says so, or question.settles to the longest wait"
            )
    ingredients = [
        each for each in outcome_columns if each in hidden and kinds.get(each) == "number" and not outcome.is_column
    ]
    groups = choose_groups(table.without(hidden))
    return ColumnRoles(hidden=hidden, known=known, groups=groups, ingredients=ingredients)


def warn_of_unchecked(dataset: Dataset, of: str, late: LateColumns, roles: ColumnRoles) -> list[str]:
    """Name the columns that stay although no open row shows that they exist from the start."""
    table = dataset.tables[of]
    decided = {*roles["hidden"], *roles["groups"]["ends"], *_fixed_columns(dataset, of)}
    names = [each.name for each in table.features.columns if each.name in late["unchecked"]]
    if not (names := [name for name in names if name not in decided]):
        return []
    return [
        f"too few rows of {of} are open to show that these columns exist from the start: {', '.join(names)}. They are "
        f"kept, as none predicts the outcome by itself. List them in {table.key}.fixed, or set their kinds to ignore"
    ]


def visible_table(table: LinkedTable, roles: ColumnRoles) -> LinkedTable:
    """Return the table without its hidden columns, and without category columns that name its two parties.

    Such columns, like a home and an away team, act as foreign keys, which are not features either.
    """
    groups = roles["groups"]
    return table.without([*roles["hidden"], *(end for end in groups["ends"] if end not in groups["links"])])


def _fixed_columns(dataset: Dataset, of: str) -> set[str | None]:
    return set(map(dataset.tables[of].files[0].column, dataset.source.tables[of].fixed))
