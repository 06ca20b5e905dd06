"""Chooses, from the schema alone, the join paths along which an entity's features are computed.

A step goes up a foreign key, to one parent, or down one, to aggregates of the children. Down and up again is one *hop*:
from a customer to their orders, and on to each order's product. The chosen paths form a tree, called a `View`. Its
*width* is the number of feature columns that it gives. `of` is the name of the entity table.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from graphops.errors import InputError
from graphops.io.features import FeatureColumn
from graphops.tables.dataset import PAST_LABELS, Dataset
from graphops.tables.scan import WIDEST_ATTRIBUTE

# The limits below are judgements that bound a job's time and memory.
MAX_HOPS = 3
MAX_PATHS = 256
MAX_WIDTH = 4096
MIN_ROWS_FOR_TRIAL = 500_000  # Above this many `returning_rows`, the paths that return to a table must pass a trial.
# With so many columns along its paths a database is wide: choosing among them costs less than building them all.
WIDE_FROM = 800
_GOOD_WIDTH = 380  # A further hop is taken only if all features then fit in this many columns.

OWN_AGE = "age of the row"  # the name of the feature with the time since the entity's own row was created
BACK = (1, 4, 16)  # A feature gives the time since the event that lies so many events back.
DAYS = (7, 30, 365)  # the windows in which recent events are counted
# The statistics that are computed for each column of a table of events.
OF_EVENTS = ("last", "mean of last 4", "mean of last 16", "mean", "min", "max")


@dataclass(frozen=True)
class Children:
    """A step down the foreign key `link`, and the statistics that summarise the rows there."""

    name: str  # the table's name, followed by the link if it has several to the same parent
    link: str
    view: "View"
    own: tuple[str, ...]  # the statistics of their own columns
    further: tuple[str, ...]  # the statistics of the features that their own paths give them
    with_pace: bool  # whether recency and recent counts are added to the total count


@dataclass(frozen=True)
class View:
    """A tree of the columns, parents and children that are read to describe a row of `table`."""

    table: str
    parents: tuple[tuple[str, "View"], ...]  # by foreign key
    children: tuple[Children, ...]
    columns: frozenset[str] | None = None  # the only ones of its table that are read, or None for all


class Source(NamedTuple):
    """A user's column as it is read along one path. With no column, it is the count and the times of the rows."""

    path: tuple[str, ...]
    column: str | None


def attributes(dataset: Dataset, table: str, *, is_own: bool = False) -> list[FeatureColumn]:
    """Return the table's feature columns. Wide vectors count only in the entities' own table."""
    return [each for each in dataset.tables[table].features.columns if is_own or each.width <= WIDEST_ATTRIBUTE]


def columns_read(dataset: Dataset, view: View, *, is_own: bool = False) -> list[FeatureColumn]:
    """Return the columns that the view reads of its own table."""
    columns = attributes(dataset, view.table, is_own=is_own)
    return [each for each in columns if view.columns is None or each.name in view.columns]


def width_of(dataset: Dataset, view: View, *, is_own: bool = False) -> int:
    """Return about how many feature columns the view gives.

    With `is_own`, the view's table is the entity table, whose wide vectors count too.
    """
    width = sum(each.encoded_width for each in columns_read(dataset, view, is_own=is_own))
    width += sum(width_of(dataset, parent) for _, parent in view.parents)
    for each in view.children:
        own_width = width_of(dataset, replace(each.view, parents=(), children=()))
        # There is a total count, and with `with_pace` the time since the first event, the recencies and recent counts.
        width += 1 + each.with_pace * (1 + len(BACK) + len(DAYS))
        width += own_width * len(each.own) + (width_of(dataset, each.view) - own_width) * len(each.further)
    return width


def is_wide(dataset: Dataset, view: View) -> bool:
    """Return whether the view's paths give so many columns that not all are worth building."""
    return width_of(dataset, replace(view, columns=frozenset())) >= WIDE_FROM


def paths_in(view: View, start: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield every path of the view, as the `Feature.path` of its columns."""
    for step, further in (*view.parents, *((each.name, each.view) for each in view.children)):
        yield (*start, step)
        yield from paths_in(further, (*start, step))


def restrict_view(view: View, sources: Collection[Source], path: tuple[str, ...] = ()) -> View:
    """Return the view with only the steps and the columns that `sources` need, and the entity's own columns.

    `path` is the path that led to this view, and is given only in the recursion.
    """
    # These are the next steps of the sources that lie beyond `path`.
    steps = {each.path[len(path)] for each in sources if each.path[:-1][: len(path)] == path and each.path}
    parents = ((link, restrict_view(parent, sources, (*path, link))) for link, parent in view.parents if link in steps)
    children = (
        replace(each, view=restrict_view(each.view, sources, (*path, each.name)))
        for each in view.children
        if each.name in steps
    )
    columns = frozenset(each.column for each in sources if each.path == path and each.column is not None)
    return View(view.table, tuple(parents), tuple(children), columns if path else None)


def choose_view(dataset: Dataset, of: str) -> tuple[View, int]:
    """Return the paths that describe a row of `of`, and their number of hops.

    The first hop is always taken, and each further one if all of its columns fit.
    """
    view = _Walk(dataset).view(of, dataset.hops or 1)
    hops = dataset.hops or 1
    if width_of(dataset, view) > MAX_WIDTH:
        view = _with_fewer_statistics(view)
    if (width := width_of(dataset, view)) > MAX_WIDTH:
        raise InputError(f"the tables give {width:,} columns; the limit is {MAX_WIDTH:,}. Set some kinds to ignore")
    while not dataset.hops and hops < MAX_HOPS:
        try:
            further = _Walk(dataset).view(of, hops + 1)
        except InputError:
            break
        if further == view or width_of(dataset, further) > _GOOD_WIDTH:
            break
        view = further
        hops = hops + 1
    return view, hops


def _with_fewer_statistics(view: View) -> View:
    """Return the view with only two means of each child column, and one of each feature from further away."""

    def reduce_step(each: Children) -> Children:
        own = tuple(name for name in each.own if name in ("mean of last 4", "mean"))
        return each if each.view.table == PAST_LABELS else replace(each, own=own, further=each.further[:1])

    return replace(view, children=tuple(map(reduce_step, view.children)))


def without_returns(view: View, passed: frozenset[str] = frozenset()) -> View:
    """Return the view without paths that return to a table they have passed, as to a product's other orders."""
    passed |= {view.table}
    # The first step is always kept, even if it leads from the entity table to itself.
    onward = (each for each in view.children if each.view.table not in passed or len(passed) == 1)
    return View(
        view.table,
        tuple((link, without_returns(parent, passed)) for link, parent in view.parents),
        tuple(replace(each, view=without_returns(each.view, passed)) for each in onward),
    )


def tables_below(view: View) -> Iterator[str]:
    """Yield the table of each step down a foreign key. Each such step shuffles that table."""
    for _, parent in view.parents:
        yield from tables_below(parent)
    for each in view.children:
        yield each.view.table
        yield from tables_below(each.view)


def returning_rows(dataset: Dataset, view: View) -> int:
    """Return how many more rows are shuffled for the paths that return to a table."""
    full, direct = (sum(dataset.tables[name].seen for name in tables_below(v)) for v in (view, without_returns(view)))
    return full - direct


class _Walk:
    """Builds a `View` by walking the schema, and refuses one with too many paths."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._path_budget = iter(range(MAX_PATHS))

    def view(
        self, table: str, hops: int, came_by: str | None = None, *, is_nested: bool = False, has_moment: bool = True
    ) -> View:
        """Return the view of a table with `hops` hops left.

        `came_by` is the foreign key by which the path came down to this table. `is_nested` says that the path has gone
        down before, and `has_moment` that its rows have a time as of which they can be described.
        """
        if next(self._path_budget, None) is None:
            raise InputError(f"the tables give more than {MAX_PATHS} paths, the limit. Leave some links out")
        # A step up completes the hop that a step down began. Any other step up is a hop of its own.
        hops_left = hops if came_by else hops - 1
        parents = tuple(
            (key, self.view(link.parent, hops_left, is_nested=is_nested, has_moment=has_moment))
            for key, link in self._dataset.tables[table].links.items()
            if key != came_by and hops_left >= 0
        )
        return View(table, parents, tuple(self._children(table, hops, is_nested=is_nested, has_moment=has_moment)))

    def _children(self, table: str, hops: int, *, is_nested: bool, has_moment: bool) -> Iterator[Children]:
        """Yield a step down to each table that points to this one. Deeper steps get fewer statistics."""
        child_links = list(self._dataset.children(table)) if hops else []
        for child, link in child_links:
            is_timed = child in self._dataset.timed
            if is_timed and not has_moment:  # An untimed row is the same for every question, so it sees no event.
                continue
            view = self.view(child, hops - 1, link, is_nested=True, has_moment=is_timed)
            name = child if sum(other == child for other, _ in child_links) == 1 else f"{child}({link})"
            if is_nested:
                mean = ("mean of last 16" if is_timed else "mean",)
                yield Children(name, link, view, mean, mean, with_pace=False)
            elif child == PAST_LABELS:
                yield Children(name, link, view, OF_EVENTS, (), with_pace=False)
            elif is_timed:
                yield Children(name, link, view, (*OF_EVENTS, "total"), ("mean of last 4", "mean"), with_pace=True)
            else:
                yield Children(name, link, view, ("mean", "sum", "min", "max"), ("mean",), with_pace=False)


def describe_paths(view: View, most: int = 24) -> str:
    """Return the names of the first `most` paths as one line of text."""
    shown = [".".join(path) for path in islice(paths_in(view), most + 1)]
    return ", ".join(shown[:most]) + ", …" * (len(shown) > most) or "none"
