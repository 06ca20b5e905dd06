"""What a check returns."""

from typing import NamedTuple

from graphops.tables.features import Origin


class Finding(NamedTuple):
    """A column that may hold the future.

    Attributes:
        origin: The user's column, or a whole table.
        evidence: What was seen, with its figures, as a clause that a user can read.
    """

    origin: Origin
    evidence: str
