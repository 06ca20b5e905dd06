"""Resolving the steps of a `Feature.path` to the tables and foreign keys that they stand for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphops.tables.dataset import Dataset


class Step(NamedTuple):
    """A move along one foreign key: up to the one row that it points to, or down to the rows that point here."""

    table: str  # where it arrives
    link: str
    is_up: bool
    needs_link: bool  # The table's name alone does not say which foreign key is meant.


Steps = Mapping[str, Mapping[str, Step]]  # by the table that each leaves, and then by its name in a path


def steps_of(dataset: Dataset) -> Steps:
    """Return every step that a path can take from each table."""
    steps: dict[str, dict[str, Step]] = {name: {} for name in dataset.tables}
    for name, table in dataset.tables.items():
        parents = [link.parent for link in table.links.values()]
        for key, link in table.links.items():
            is_one_of_several = parents.count(link.parent) > 1
            steps[name][key] = Step(link.parent, key, True, is_one_of_several or link.parent == name)
            down = f"{name}({key})" if is_one_of_several else name
            steps[link.parent][down] = Step(name, key, False, is_one_of_several)
    return steps


def follow(steps: Steps, table: str, path: Sequence[str]) -> list[Step] | None:
    """Return the steps of a path that starts at `table`, or None if it is no path of foreign keys."""
    taken = []
    for name in path:
        if (step := steps[table].get(name)) is None:
            return None
        taken.append(step)
        table = step.table
    return taken


def path_down_to(steps: Steps, start: str, end: str) -> tuple[str, ...] | None:
    """Return the shortest path that leads down from one table to another, or None unless there is exactly one."""
    frontier: list[tuple[str, tuple[str, ...]]] = [(start, ())]
    seen = set()
    while frontier:
        seen |= {table for table, _ in frontier}
        frontier = [
            (step.table, (*path, name))
            for table, path in frontier
            for name, step in steps[table].items()
            if not step.is_up and step.table not in seen
        ]
        if paths := [path for table, path in frontier if table == end]:
            return paths[0] if len(paths) == 1 else None
    return None
