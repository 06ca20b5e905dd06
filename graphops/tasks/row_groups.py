"""The groups of rows whose earlier outcomes describe a row: those with the same customer, category or pair of ends."""

from collections.abc import Sequence
from itertools import combinations
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import GOLDEN, mix
from graphops.tables.dataset import LinkedTable
from graphops.tables.scan import ID, key_of

GROUP = "@group/"  # starts the name of a key that rows share
_MOST_LINKS = 6  # Each group costs a shuffle.
_MOST_CATEGORIES = 3
_MOST_PROBES = 3000  # as for a window question


class Groups(TypedDict):
    links: list[str]
    categories: list[str]
    ends: list[list[str]]  # two links to one table, such as a sender and a receiver, in either order
    matches: list[list[str]]  # a key of the row, and the key of the earlier rows that must equal it


def choose_groups(table: LinkedTable) -> Groups:
    """Choose the groups from a table's visible links, and from its categories with the most values."""
    links = list(table.links)[:_MOST_LINKS]
    columns = [each for each in table.features.columns if each.kind == "category"]
    columns.sort(key=lambda each: (-len(each.categories), each.name))
    categories = [each.name for each in columns[:_MOST_CATEGORIES]]
    matches = [[name, name] for name in (*links, *categories)]
    ends = []
    alike = [pair for pair in combinations(links, 2) if len({table.links[link].parent for link in pair}) == 1]
    for first, second in alike[:1]:
        ends = [[first, second], [second, first]]
        matches += [*ends, *([_both(each), _both(ends[0])] for each in ends)]
    return Groups(links=links, categories=categories, ends=ends, matches=matches)


def _both(links: Sequence[str]) -> str:
    return " and ".join(links)


def link_groups(rows: pa.Table, groups: Groups) -> dict[str, pa.Array]:
    """Return the keys of the groups that are made of links."""
    found = {GROUP + link: rows[key_of(link)] for link in groups["links"]}
    for links in groups["ends"]:
        keys = [rows[key_of(link)] for link in links]
        first, second = (key.fill_null(0).to_numpy().view(np.uint64) for key in keys)
        is_null = pc.or_(*(key.is_null() for key in keys)).to_numpy()
        found[GROUP + _both(links)] = pa.array(mix(first * GOLDEN + second).view(np.int64), mask=is_null)
    return found


def one_row_of_each_parent(rows: pa.Table, links: Sequence[str]) -> list[int]:
    """Return the id of each parent's oldest row, by the link with the most parents. The newest of `rows` is first.

    The leakage checks compare entities on several dates. Many invoices of one customer would count as many entities,
    and a chance likeness among a few customers would then look certain.
    """
    key = GROUP + max(links, key=lambda link: len(rows[GROUP + link].unique()))
    oldest_first = rows.filter(rows[key].is_valid())[::-1]
    firsts = np.unique(oldest_first[key].to_numpy(), return_index=True)[1]  # in the order of the parents' hashes
    return oldest_first[ID].take(firsts[:_MOST_PROBES]).to_pylist()
