"""The rule that proposes a table's primary key."""

from collections.abc import Iterator, Sequence

from graphops.tables.dataset import Key
from graphops.tables.finding.candidates import ACCEPTED, RoleCandidate
from graphops.tables.finding.names import Match, is_named_like_a_key, match, squashed
from graphops.tables.finding.sample import NEARLY_ALL, TableSample
from graphops.tables.finding.times import is_never_a_row_time

# A candidate's score, on the scale of `candidates.py`. The examples are for a table called `orders`.
_OWN_ID = 7  # order_id
_PLAIN_ID = 6  # id
_OWN_NUMBER = 5  # order_number
_FIRST_COLUMN = 4  # transaction_id, as the first column
MERELY_UNIQUE = ACCEPTED  # tracking_code, whose values may be distinct by chance


def propose_primary_keys(table: TableSample, others: Sequence[str]) -> Iterator[RoleCandidate[Key]]:
    """Yield the columns that could identify the table's rows. `others` are the names of the other tables.

    A column that is named as the table's key stays a candidate when its values repeat because rows were exported
    twice. The run then stops at the repeated key, and does not count those rows twice.
    """
    for column in filter(is_named_like_a_key, table.columns):
        closeness = match(column, table.name)
        share = table.distinct_share((column,))
        if squashed(column) == "id" or closeness == Match.EXACT:
            if share >= NEARLY_ALL or (share and _repeats_are_copies(table, column)):
                own_name = _OWN_ID if squashed(column).endswith("id") else _OWN_NUMBER
                yield RoleCandidate((column,), own_name if closeness else _PLAIN_ID, "by its name")
        elif table.rows and share and not any(match(column, other) > closeness for other in others):
            is_first = column == table.columns[0]
            if share == 1:
                yield RoleCandidate(
                    (column,), _FIRST_COLUMN if is_first else MERELY_UNIQUE, "as its values are distinct"
                )
            elif is_first and _repeats_are_copies(table, column, least=1):
                yield RoleCandidate((column,), _FIRST_COLUMN, "as only copies of a row share its values")


def _repeats_are_copies(table: TableSample, column: str, least: float = NEARLY_ALL) -> bool:
    """Return whether rows with the same value agree in all other columns, except times such as `updated_at`."""
    others = [other for other in table.columns if other != column and not is_never_a_row_time(other)]
    values = table.distinct_pairs(column, column)
    return len(others) > 1 and all(values >= least * table.distinct_pairs(column, other) for other in others)
