"""The result of a leakage check."""

from typing import NamedTuple

from graphops.tables.features import Origin


class Finding(NamedTuple):
    """A column that may leak information from after the cutoff.

    Attributes:
        origin: The user's column, or a whole table.
        evidence: What the check observed, with its figures, as a clause that is shown to the user.
    """

    origin: Origin
    evidence: str
