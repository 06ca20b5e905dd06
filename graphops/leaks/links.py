"""Detects a link from a row to one of its own later rows, such as a customer's `last_order_id`.

This check needs no statistics. The order points to the customer, so it was created later, and the customer's link was
written after the customer's row. A past question that cannot see that order yet would learn that one is coming.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from graphops.leaks.finding import Finding
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin


def links_to_later_rows(dataset: Dataset, of: str) -> Iterator[Finding]:
    """Yield each link to a timed table that links back. `of` is the name of the entity table."""
    for name, table in dataset.tables.items():
        for key, link in table.links.items():
            linked = dataset.tables[link.parent]
            # When two tables point to each other, only one is the true parent: the entity table, the untimed one or the
            # smaller one. Its link is the suspect one, since a parent's row is created before its children.
            is_true_parent = link.parent != of and (name == of or not table.clock or table.rows < linked.rows)
            if is_true_parent and link.parent != name and linked.clock and name in _ancestors(dataset, link.parent):
                yield Finding(
                    Origin(name, key),
                    f"it points to rows of {link.parent}, which point back to {name}. So it was written after its own "
                    "row was created, and reveals later rows to past questions",
                )


def without_links(dataset: Dataset, links: Collection[Origin]) -> Dataset:
    """Return the dataset with those links removed."""
    for name, key in (link for link in links if link.table in dataset.tables):
        table = dataset.tables[name]
        kept = {each: link for each, link in table.links.items() if each != key}
        dataset = dataset.with_table(name, replace(table, links=kept))
    return dataset


def _ancestors(dataset: Dataset, name: str) -> set[str]:
    """Return the tables that can be reached from the table `name` by following links."""
    ancestors: set[str] = set()
    to_visit = [name]
    while to_visit:
        parents = {link.parent for link in dataset.tables[to_visit.pop()].links.values()} - ancestors
        ancestors |= parents
        to_visit += parents
    return ancestors
