"""Counting the rows of a table, so that every row that is read is reported as either used or dropped for a reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypedDict

EXAMPLES = 3  # the number of examples that are kept for each reason


class TallyJson(TypedDict):
    """A `Tally` as JSON, for a receipt."""

    rows: int
    dropped: dict[str, int]
    mended: dict[str, int]
    examples: dict[str, list[str]]
    not_integer: str | None
    text_ids: bool


class Account(TypedDict):
    """The final count of a table's rows, as `metrics.json` reports it. `mended` rows had values filled in."""

    read: int
    used: int
    dropped: dict[str, int]
    mended: dict[str, int]
    examples: dict[str, list[str]]


@dataclass
class Tally:
    """Counts of the rows that were read, and of those dropped or repaired for each reason, with a few examples."""

    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    mended: Counter[str] = field(default_factory=Counter)  # the rows in which values were filled in, by reason
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    not_integer: str | None = None  # a message that says where the first non-integer id was found, if any was
    text_ids: bool = False  # whether any id is stored as text

    def count(self, counter: Counter[str], reason: str, rows: int, examples: Iterable[object] = ()) -> None:
        """Add `rows` to `counter`, which is `self.dropped` or `self.mended`, under the given reason."""
        if rows:
            counter[reason] += int(rows)
            self.examples[reason] = [*self.examples[reason], *map(str, examples)][:EXAMPLES]

    def to_json(self) -> TallyJson:
        return TallyJson(**vars(self))  # type: ignore[typeddict-item]

    @staticmethod
    def merge(stored: Iterable[TallyJson]) -> "Tally":
        total = Tally()
        for part in stored:
            total.rows += part["rows"]
            total.not_integer = total.not_integer or part["not_integer"]
            total.text_ids |= part["text_ids"]
            for counter, counts in ((total.dropped, part["dropped"]), (total.mended, part["mended"])):
                for reason, rows in counts.items():
                    total.count(counter, reason, rows, part["examples"].get(reason, ()))
        return total


def account(tally: Tally, used: int) -> Account:
    """Return the final count of a table's rows, after checking that every row read was either used or dropped."""
    if tally.rows != used + tally.dropped.total():
        raise AssertionError(f"read {tally.rows} rows, but used {used} and dropped {dict(tally.dropped)}")
    examples = {reason: examples for reason, examples in tally.examples.items() if examples}
    return {
        "read": tally.rows,
        "used": used,
        "dropped": dict(tally.dropped),
        "mended": dict(tally.mended),
        "examples": examples,
    }


def describe_account(name: str, rows: Account) -> str:
    """Describe in one line how many of a table's rows were used, dropped and filled in."""

    def reasons(counts: dict[str, int]) -> list[str]:
        return [
            f"{count:,} {reason}" + (f" (such as {rows['examples'][reason][0]})" if reason in rows["examples"] else "")
            for reason, count in counts.items()
        ]

    balance = " + ".join([f"{rows['used']:,} used", *reasons(rows["dropped"])])
    mended = f"; filled in: {', '.join(reasons(rows['mended']))}" if rows["mended"] else ""
    return f"{name}: {rows['read']:,} rows read = {balance}{mended}"
