"""Finds routes between tables, and joins rows along them.

A link is a foreign key, and the row that it points to is a parent. A route is a chain of links, such as the one from an
order line to its order and on to the customer. `of` is the name of the entity table.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError, did_you_mean
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.joins import ORDER, Rows, extended, matches
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, Read, key_of

_MOST_LINKS = 6  # The most links on one route.
_MOST_ROUTES = 10_000  # The most routes that are searched. Tables that all point to each other have far more.
_NEXT_KEY = "@next key"  # The column with the foreign key that the next join follows.

Route = tuple[tuple[str, str], ...]  # each table on the way, and the foreign key by which it is left


def describe_route(route: Route) -> str:
    return " → ".join(f"{table}.{link}" for table, link in route)


def end_of(dataset: Dataset, route: Route) -> str:
    """Return the table that a route leads to."""
    table, link = route[-1]
    return dataset.tables[table].links[link].parent


def routes_from(dataset: Dataset, start: str) -> list[Route]:
    """Return the routes that start at a table, the shortest first. One that returns to a table ends there."""

    def breadth_first() -> Iterator[Route]:
        unfinished: list[tuple[str, Route]] = [(start, ())]
        for table, so_far in unfinished:  # The list grows while it is walked.
            for key, link in dataset.tables[table].links.items():
                route = (*so_far, (table, key))
                yield route
                if len(route) < _MOST_LINKS and all(link.parent != passed for passed, _ in route):
                    unfinished.append((link.parent, route))

    return list(islice(breadth_first(), _MOST_ROUTES))


def tables_above(dataset: Dataset, name: str) -> set[str]:
    """Return a table, and all the tables that its links lead to."""
    return {name, *(end_of(dataset, route) for route in routes_from(dataset, name))}


def routes_to_entities(dataset: Dataset, target: str, of: str, via: str | None) -> list[Route]:
    """Return the routes from the target to the entities, the shortest first.

    Two shortest routes are refused unless `via` chooses one, since they are different questions.
    """
    routes = [
        route
        for route in routes_from(dataset, target)
        if end_of(dataset, route) == of and all(table != of for table, _ in route[1:])
    ]
    if not routes:
        raise InputError(
            f"there is no route of links from {target!r} to {of!r}. {_rephrasing_advice(dataset, target, of)}"
        )
    if via is not None:
        named = {f"{table}.{link}".casefold(): None for route in routes for table, link in route}
        wanted = via.casefold() if via.casefold() in named else f"{target}.{via}".casefold()
        if wanted not in named:
            raise InputError(
                f"question.via: {via!r} is on no route from {target!r} to {of!r}. {did_you_mean(via, named)}"
            )
        routes = [route for route in routes if any(f"{table}.{link}".casefold() == wanted for table, link in route)]
        routes = [route for route in routes if len(route) == len(routes[0])]
    if len(routes) > 1 and len(routes[0]) == len(routes[1]):
        raise ambiguous_routes_error(routes[0], routes[1], of)
    return routes


def _rephrasing_advice(dataset: Dataset, target: str, of: str) -> str:
    """Return the advice for a question whose target has no route to its entities: the closest one that has."""
    if target == of:
        example = next(iter(dataset.tables[of].links), "COLUMN")
        return (
            f"To ask about groups of its rows, set question.for_each to their column, such as {of}.{example}. "
            "To ask about each row itself, use question.outcome"
        )
    if target in tables_above(dataset, of):
        return f"The links lead the other way, so you can ask for each of {target} about its {of}"
    for name in (name for name in dataset.tables if {target, of} <= tables_above(dataset, name)):
        return f"Ask about {name}, which points to both. Its question may name their columns, as in {name}.COLUMN"
    if children := [child for child, _ in dataset.children(of)]:
        return f"Ask about a table that points to {of!r}, such as {children[0]}, or set graph.tables.{target}.links"
    return f"If one of its columns points there, say so in graph.tables.{target}.links"


def ambiguous_routes_error(first: Route, second: Route, of: str) -> InputError:
    """Return the error for two routes to the entities, between which the user must choose."""
    table, link = next(step for step in first if step not in second)
    return InputError(
        f"two routes lead to {of!r}: {describe_route(first)}, and {describe_route(second)}. "
        f"Set question.via to a link of the one that you mean, such as {table}.{link}"
    )


def climb(tables: Tables, rows: Rows, route: Route, name: str) -> Plan[Rows]:
    """Add the key at the end of the route to each row, in a column of that name."""
    rows = rows.map(partial(_copy_key, key_of(route[0][1]), name))
    for table, link in route[1:]:
        parents = yield from tables.keyed(table, only=[ID, key_of(link)])
        rows = yield from tables.joins.join(rows, name, parents, ID, partial(_step_up, name, key_of(link)))
        rows = Rows(rows.pieces, rows.size)  # Its shards were those of the key before this step.
    return rows


def _copy_key(key: str, name: str, rows: pa.Table) -> pa.Table:
    return extended(rows, {name: rows[key]})


def _step_up(name: str, link: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    return extended(rows, {name: parents[link].take(matches(rows[name], parents[ID]))})


def since_of(route: Route) -> str:
    """Return the name of the column that says from when all the rows along a route exist."""
    return f"@since/{describe_route(route)}"


def timed_steps(dataset: Dataset, route: Route, of: str) -> list[int]:
    """Return the steps of a route that may lead to a row which is created later than the route's first row.

    A row without a time of its own is as new as its parents. An entity exists whenever it is asked about.
    """
    steps = []
    for step in range(len(route)):
        parent = end_of(dataset, route[: step + 1])
        if parent == of:
            break
        has_clock = any(dataset.tables[table].clock for table, _ in route[: step + 1])
        if has_clock and parent in dataset.timed:
            steps.append(step)
    return steps


def read_along(tables: Tables, rows: Rows, route: Route, more: tuple[Sequence[str], Read], of: str) -> Plan[Rows]:
    """Add columns of the row at the end of a route, as a left join does, and the column `since_of(route)`.

    Args:
        tables: The data set.
        rows: Rows of the route's first table, with the key of its first link.
        route: The links to follow.
        more: The columns to read at the end, and the function that turns them into the columns to add.
        of: The table of the entities.
    """
    dataset = tables.dataset
    for table, link in (step for step in route if step[1] not in dataset.tables[step[0]].links):
        raise InputError(
            f"the question reads a column through {table}.{link}, which points to a later row and so would leak. "
            f"If it never changes after its row is created, add it to graph.tables.{table}.fixed"
        )
    timed = timed_steps(dataset, route, of)
    rows = rows.map(partial(_start_route, route))
    for step in range(len(route)):
        onward = [key_of(link) for _, link in route[step + 1 : step + 2]]
        read = tables.timed if step in timed else tables.keyed
        parents = yield from read(end_of(dataset, route[: step + 1]), only=[ID, *onward], more=None if onward else more)
        combine = partial(_with_parent, onward=onward, since=since_of(route) if step in timed else None)
        rows = yield from tables.joins.join(rows, _NEXT_KEY, parents, ID, combine)
        rows = Rows(rows.pieces, rows.size)
    return rows


def _start_route(route: Route, rows: pa.Table) -> pa.Table:
    return extended(rows, {_NEXT_KEY: rows[key_of(route[0][1])], since_of(route): np.full(len(rows), -np.inf)})


def _with_parent(rows: pa.Table, parents: pa.Table, *, onward: Sequence[str], since: str | None) -> pa.Table:
    """Add the columns of each row's parent, its key for the next step, and its creation time if `since` is given."""
    found = parents.take(matches(rows[_NEXT_KEY], parents[ID]))
    added = [name for name in found.column_names if name not in (ORDER, TIME, ID) and not name.startswith(key_of(""))]
    columns = {name: found[name] for name in added}
    if onward:
        columns[_NEXT_KEY] = found[onward[0]]
    if since:
        columns[since] = pc.max_element_wise(rows[since], pc.if_else(pc.is_finite(found[TIME]), found[TIME], None))
    return extended(rows, columns)
