"""What the names of tables and columns suggest, before any value is read."""

import re
from enum import IntEnum
from functools import lru_cache

_KEY_WORDS = "uuid|guid|id|key|code|number|num|nr|no|sk|ref|fk"
_KEY_SUFFIX = re.compile(f"({_KEY_WORDS})$")
# Without a separator, a suffix counts only after a stem that is long enough: `orderid` has one, and `paid` does not.
_KEY_WORD = re.compile(f"{_KEY_WORDS}|.{{4,}}(id|key|num|number|code)")
_SHORTEST_ABBREVIATION = 3  # An abbreviation has at least this many letters, as in `emp_id`.
# These words in a table's name say nothing about what its rows are.
_FILLERS = {"tbl", "dim", "fact", "fct", "stg", "raw", "dataset", "data", "table", "df", "master", "list"}
_PLURALS = (("ies", "y"), ("sses", "ss"), ("ses", "s"), ("xes", "x"), ("ches", "ch"), ("shes", "sh"), ("s", ""))


class Match(IntEnum):
    """How closely a column's name matches that of a table's rows. The examples are for a table `customers`."""

    NONE = 0
    ABBREVIATED = 1  # cust, cust_id
    QUALIFIED = 2  # billing_customer_id, n_customers
    EXACT = 3  # customer, customer_id, id_customer


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Split a name in snake case, camel case or plain words into lower-case words."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", re.sub(r"#\s*$", " no", name))  # `Order #` is an order's number.
    return tuple(word.casefold() for word in re.findall(r"[^\W_]+", spaced))


def squashed(name: str) -> str:
    """Return a name without case or separators, so that `OrderID` equals `order_id`."""
    return "".join(words_of(name))


def subject_of(column: str) -> str:
    """Return what a key column refers to: `billingcustomer` for `billing_customer_id`."""
    words = words_of(column)
    if words[:1] == ("id",):
        return "".join(words[1:])
    return _KEY_SUFFIX.sub("", "".join(words))


def is_named_like_a_key(column: str) -> bool:
    """Return whether the name ends in a word such as `id` or `code`, or starts with `id`."""
    words = words_of(column)
    return bool(words) and (words[0] == "id" or _KEY_WORD.fullmatch(words[-1]) is not None)


@lru_cache(maxsize=1024)
def nouns_of(table: str) -> frozenset[str]:
    """Return what a column might call the table's rows: `order` and `orders` for `tbl_orders`."""
    joined = "".join(word for word in words_of(table) if word not in _FILLERS) or table
    singulars = {joined.removesuffix(plural) + ending for plural, ending in _PLURALS if joined.endswith(plural)}
    return frozenset({joined, *singulars, *(["person"] if joined == "people" else [])})


def is_plural_of(column: str, table: str) -> bool:
    """Return whether the column ends in the table's plural, as a count such as `orders` or `n_orders` does."""
    nouns = nouns_of(table)
    return len(nouns) > 1 and squashed(column).endswith(max(nouns, key=len)) and squashed(column).endswith("s")


def match(column: str, table: str) -> Match:
    """Return how closely the column's name matches that of the table's rows."""
    nouns = nouns_of(table)
    words = words_of(column)
    whole = {squashed(column), subject_of(column)}
    if whole & nouns:
        return Match.EXACT
    tails = ["_".join(words[first:]) for first in range(1, len(words))]
    endings = {*map(squashed, tails), *map(subject_of, tails)}
    if endings & nouns:
        return Match.QUALIFIED
    parts = [part for part in whole | endings if len(part) >= _SHORTEST_ABBREVIATION]
    if any(noun.startswith(part) or noun.endswith(part) for noun in nouns for part in parts):
        return Match.ABBREVIATED
    return Match.NONE
