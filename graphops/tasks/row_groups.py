"""Chooses the columns by which a row question groups earlier outcomes, such as the customer or a category.

The outcomes of a group's earlier rows become features of its later rows. Two columns that name things of one kind, such
as a sender and a receiver, are called the row's "ends".
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import node_keys
from graphops.io import cells
from graphops.io.features import FeatureColumn
from graphops.io.ids import is_text, plain
from graphops.io.tables import Batch
from graphops.tables.dataset import LinkedTable
from graphops.tables.scan import ID

GROUP = "@group/"  # The prefix of the columns that hold the keys of a row's groups.
MISSING = 0  # the code of a missing value

_MOST_LINKS = 6  # Each group costs a shuffle.
_MOST_CATEGORIES = 3
_MOST_GROUP_ROWS = 250_000  # The most rows per category, on average. A larger group would not fit in one shard.
_LEAST_ENDS = 10  # The fewest values that two ends must share, so that two yes/no columns are not taken for teams.
_MOST_PROBES = 3000  # The most rows that the leakage checks examine, as for a window question.


class Groups(TypedDict):
    """The names of the links and the categories by which earlier outcomes are grouped."""

    links: list[str]
    categories: list[str]
    ends: list[str]  # The two links or categories that name things of one kind, or an empty list.


def choose_groups(table: LinkedTable) -> Groups:
    """Choose the groups from a table's visible links, and from its categories with the most values."""
    links = list(table.links)[:_MOST_LINKS]
    columns = [each for each in table.features.columns if each.kind == "category"]
    columns.sort(key=lambda each: (-len(each.categories), each.name))
    ends = [list(pair) for pair in combinations(links, 2) if len({table.links[link].parent for link in pair}) == 1]
    ends += [sorted(each.name for each in pair) for pair in combinations(columns, 2) if _share_most_values(*pair)]
    chosen = ends[0] if ends else []
    others = [each for each in columns if table.rows <= _MOST_GROUP_ROWS * len(each.categories)]
    categories = dict.fromkeys([*(end for end in chosen if end not in links), *(each.name for each in others)])
    return Groups(links=links, categories=list(categories)[:_MOST_CATEGORIES], ends=chosen)


def _share_most_values(first: FeatureColumn, second: FeatureColumn) -> bool:
    """Return whether two columns have most of their values in common, as the home and the away teams do."""
    common = len(set(first.categories) & set(second.categories))
    return common >= _LEAST_ENDS and 2 * common > max(len(first.categories), len(second.categories))


def value_codes(batch: Batch, column: str) -> np.ndarray:
    """Return a hash of each value, or `MISSING`. A list or a vector is only told from a missing one."""
    values = plain(batch.table[column])
    if is_text(values.type):
        values = cells.without_null_words(values)
    is_missing = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        codes = 1 + batch.first_row + np.arange(len(values))
    else:
        # The lowest bit is set so that no hash equals `MISSING`.
        codes = node_keys(values.cast(pa.string()).fill_null("")).view(np.int64) | 1
    return np.where(is_missing, MISSING, codes)


def one_row_of_each_parent(rows: pa.Table, links: Sequence[str]) -> list[int]:
    """Return the id of each parent's oldest row, by the link with the most parents. The newest of `rows` is first.

    The leakage checks compare entities on several dates. Many invoices of one customer would count as many entities,
    and a chance likeness among a few customers would then look certain.
    """
    key = GROUP + max(links, key=lambda link: len(rows[GROUP + link].unique()))
    oldest_first = rows.filter(pc.is_valid(rows[key]))[::-1]
    firsts = np.unique(oldest_first[key].to_numpy(), return_index=True)[1]  # in the order of the parents' hashes
    return oldest_first[ID].take(firsts[:_MOST_PROBES]).to_pylist()
