"""The check for a link from a row to one of its own later rows, such as a customer's `last_order_id`.

It needs no statistics. The order points to the customer, so it came later, and the customer's link was written after
the customer's row. A past question that cannot see that order would learn that one is to come.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from graphops.leaks.finding import Finding
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin


def links_to_later_rows(dataset: Dataset, of: str) -> Iterator[Finding]:
    """Yield each link to a table with a clock that links back. `of` is the table of the entities."""
    for name, table in dataset.tables.items():
        for key, link in table.links.items():
            target = dataset.tables[link.parent]
            # Of two tables that point to each other, the parent holds the entities, has no clock, or is smaller.
            is_parent = link.parent != of and (name == of or not table.clock or table.rows < target.rows)
            if is_parent and link.parent != name and target.clock and name in _ancestors(dataset, link.parent):
                yield Finding(
                    Origin(name, key),
                    f"it points to a row of {link.parent}, and those point back to {name}. So it was written after "
                    "its own row, and tells a past question of a row that was yet to come",
                )


def without_links(dataset: Dataset, links: Collection[Origin]) -> Dataset:
    for name, key in (link for link in links if link.table in dataset.tables):
        table = dataset.tables[name]
        kept = {each: link for each, link in table.links.items() if each != key}
        dataset = dataset.with_table(name, replace(table, links=kept))
    return dataset


def _ancestors(dataset: Dataset, name: str) -> set[str]:
    found: set[str] = set()
    waiting = [name]
    while waiting:
        parents = {link.parent for link in dataset.tables[waiting.pop()].links.values()} - found
        found |= parents
        waiting += parents
    return found
