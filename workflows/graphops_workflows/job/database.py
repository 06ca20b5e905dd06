"""Decides which of a database's tables a job needs, and copies those to scratch.

The tables that the job names are copied first. The others are sampled, so that the schema finder can tell which of
them are linked to the named ones, and only those are then copied in full. All copies come from one transaction.
"""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from graphops.errors import InputError, RunError, did_you_mean
from graphops.io.databases import Connector, StoredTable
from graphops.io.databases.catalog import Database, DatabaseRelation, TableRewritten, name_relations
from graphops.io.databases.snapshot import LocalCopy, copy_header, copy_relation
from graphops.io.location import Location
from graphops.io.settings import GraphSource, is_table_name
from graphops.tasks.question import Question, split_name
from graphops.tasks.target import reads_other_tables, target_names
from graphops.tasks.where_syntax import parse_condition

SAMPLE_ROWS = 200_000  # the rows of a sample: as many as the schema finder reads of a table to confirm a link
MOST_SAMPLED_TABLES = 512  # Their number is limited because the finder compares every pair of tables.
# The attempts to copy tables that another session is reloading. Each waits for the load that spoiled the last, so only
# a stream of loads can spoil them all.
_ATTEMPTS = 4

# Takes tables by name, and returns the names of those that are linked to the job's own.
FindLinked = Callable[[dict[str, StoredTable]], Collection[str]]


@dataclass(frozen=True)
class SourceTables:
    """The tables of a job's source by name, and a warning for each thing in it that is not read."""

    tables: dict[str, StoredTable]
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # remarks on the source's files that hold no data


def copy_needed_tables(
    connect: Connector, graph: GraphSource, question: Question | None, snapshots: Location, find_linked: FindLinked
) -> SourceTables:
    """Copy the tables that the job names, and those that are linked to them, into `snapshots`."""
    known_to_be_needed: set[str] = set()
    for attempt in count(1):
        with connect(graph.timezone) as database, tempfile.TemporaryDirectory(prefix="graphops-") as folder:
            copier = _Copier(database, graph, question, Path(folder), snapshots)
            try:
                return copier.run(known_to_be_needed, find_linked)
            except TableRewritten as error:
                known_to_be_needed = copier.needed
                if attempt == _ATTEMPTS:
                    raise RunError(
                        f"another session rewrote the table {error} during each of {_ATTEMPTS} attempts to read "
                        f"{database.description}. Run the job when the load is over"
                    ) from None
    raise AssertionError("unreachable")


class _Copier:
    """One attempt to copy the needed tables, within one transaction."""

    def __init__(
        self, database: Database, graph: GraphSource, question: Question | None, folder: Path, snapshots: Location
    ) -> None:
        self.database = database
        self.graph = graph
        self.question = question
        self.snapshots = snapshots
        self.files = (folder / f"{number}.parquet" for number in count())
        mentions = [text for _, text in self._mentions()]
        with database.reading("the list of tables"):
            relations = name_relations(database.relations(), mentions)
        self.names = {relation.place: name for name, relation in relations.items()}
        # A table for which the job gives a path is not taken from the database.
        self.with_paths = [name for name, table in graph.tables.items() if table.path]
        self.relations = {name: relation for name, relation in relations.items() if name not in self.with_paths}
        self.needed: set[str] = set()
        self.samples: dict[str, LocalCopy] = {}
        self.copied: dict[str, StoredTable] = {}
        self.warnings: list[str] = []

    def run(self, known_to_be_needed: set[str], find_linked: FindLinked) -> SourceTables:
        named = self._named_tables()
        self._copy(named | (known_to_be_needed & self.relations.keys()))
        if self.graph.find is not False:
            for name in self._candidates(named):
                self._sample(name)
            # A link to a large table may show only once all of its keys are there, so the search is repeated.
            while self.samples and (linked := self.samples.keys() & find_linked(self._copies_and_samples())):
                had_all_rows = all(self.samples[name].is_complete for name in linked)
                self._copy(linked)
                if had_all_rows:
                    break
            self._warn_of_the_rest(named)
        return SourceTables(dict(sorted(self.copied.items())), self.warnings)

    def _mentions(self, known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
        """Yield each setting that refers to a table, and its text, which may go on to name a column.

        Given the `known` tables, it leaves out the parts of an expression that name none of them.
        """
        for name, table in self.graph.tables.items():
            yield f"graph.tables.{name}", name
            yield from ((f"graph.tables.{name}.links.{key}", target) for key, target in table.links.items() if target)
        if self.graph.find is False:  # the job lists all its tables
            return
        if self.question:
            yield "question.for_each", self.question.for_each
            names = target_names(self.question)
            found = [name for name in names if split_name(name, known)] if known else names
            yield from ((f"question.{self.question.kind}", name) for name in found or names[-1:])
        elif self.graph.labels and self.graph.labels.of:
            yield "graph.labels.of", self.graph.labels.of

    def _named_tables(self) -> set[str]:
        readable = [name for name, relation in self.relations.items() if relation.is_readable]
        named = set()
        for setting, text in self._mentions([*self.relations, *self.with_paths]):
            name = self._table_in(text)
            if name is None:
                choices = did_you_mean(text.partition(".")[0], readable) if readable else "It has no readable tables."
                raise InputError(
                    f"{setting}: there is no table or view {text!r} in {self.database.description}. {choices}"
                )
            if name not in (*readable, *self.with_paths):
                raise InputError(
                    f"{setting}: this role has no privilege to read {name!r} in {self.database.description}. "
                    "Grant it SELECT on the table and USAGE on the schema"
                )
            named.add(name)
        return named - {*self.with_paths}

    def _table_in(self, text: str) -> str | None:
        found = split_name(text, [*self.relations, *self.with_paths])
        return found[0] if found else None

    def _filtered_table(self) -> str | None:
        """Return the target table, if the question has a `where` that reads no other. The database evaluates that."""
        if not (self.question and self.question.where):
            return None
        named = {self._table_in(text) for text in target_names(self.question)} - {None}
        target = named.pop() if len(named) == 1 else None
        return target if target and not reads_other_tables(self.question.where, target) else None

    def _is_offered(self, name: str, named: set[str]) -> bool:
        """Return whether a relation that the job does not name may be used if it proves to be linked.

        A view mostly repeats or sums up the tables beside it. So views are offered only in a schema where the job
        itself names a view, as it does in a reporting layer that consists of views.
        """
        relation = self.relations[name]
        if relation.kind == "view":
            return any(
                self.relations[each].kind == "view" and self.relations[each].schema == relation.schema for each in named
            )
        return relation.kind == "table"

    def _others(self) -> list[str]:
        """Return the user's own tables and views that the role may read, and that have not been copied."""
        return [
            name
            for name, relation in self.relations.items()
            if name not in self.copied and relation.is_readable and relation.kind in ("table", "view")
        ]

    def _candidates(self, named: set[str]) -> list[str]:
        """Return the relations to sample. In a very large database, those are the nearest by declared links."""
        offered = [name for name in self._others() if is_table_name(name) and self._is_offered(name, named)]
        if len(offered) <= MOST_SAMPLED_TABLES:
            return offered
        neighbours: dict[str, list[str]] = {name: [] for name in self.names.values()}
        for name, relation in self.relations.items():
            for parent in filter(None, (self.names.get(place) for place, _ in relation.foreign_keys.values())):
                neighbours[name].append(parent)
                neighbours[parent].append(name)
        nearest = sorted(self.copied)
        for name in nearest:  # a breadth-first search: the list grows while it is read
            nearest += [each for each in dict.fromkeys(neighbours[name]) if each not in nearest]
        self.warnings.append(
            f"graph.tables: the database has {len(offered):,} other tables, which is too many to search for links. "
            "Only declared links were followed. To use another table, name it in graph.tables"
        )
        return [name for name in nearest if name in offered][:MOST_SAMPLED_TABLES]

    def _sample(self, name: str) -> None:
        """Read a table's first rows. If that fails, the names of its columns decide whether it is needed."""
        relation = self.relations[name]
        with suppress(InputError), self.database.reading(name), self.database.trial():
            self.samples[name] = copy_relation(self.database, relation, next(self.files), limit=SAMPLE_ROWS)
        if name not in self.samples:
            with suppress(InputError), self.database.reading(name), self.database.trial():
                header = copy_header(self.database, relation, next(self.files))
                if header.columns.read:
                    self.samples[name] = header

    def _copy(self, names: Collection[str]) -> None:
        """Lock all the tables before copying any, so that none can be reloaded while another is being read."""
        self.needed |= {*names}
        where = parse_condition(self.question.where) if self.question and self.question.where else None
        target = self._filtered_table()
        for name in sorted(names):
            with self.database.reading(f"the table {name!r}"):
                self.database.lock(self.relations[name])
        for name in sorted(names):
            copy = self.samples.pop(name, None)
            if not (copy and copy.is_complete):
                condition = where if name == target else None
                with self.database.reading(f"the table {name!r}" + (" with question.where" if condition else "")):
                    copy = copy_relation(self.database, self.relations[name], next(self.files), where=condition)
            self.copied[name] = self._stored(self.relations[name], copy, copy.publish(name, self.snapshots).uri)
            copy.file.unlink()
            if unread := ", ".join(f"{column} ({why})" for column, why in copy.columns.unread.items()):
                self.warnings.append(f"graph.tables.{name}: these columns are not read: {unread}")

    def _copies_and_samples(self) -> dict[str, StoredTable]:
        samples = {
            name: self._stored(self.relations[name], copy, str(copy.file)) for name, copy in self.samples.items()
        }
        return dict(sorted((self.copied | samples).items()))

    def _stored(self, relation: DatabaseRelation, copy: LocalCopy, path: str) -> StoredTable:
        """Describe a copy, with those of the declared keys whose columns it has."""
        unread: Mapping[str, str] = copy.columns.unread
        links = {
            own: (self.names[parent], theirs)
            for own, (parent, theirs) in relation.foreign_keys.items()
            if parent in self.names and unread.keys().isdisjoint(own)
        }
        primary_key = relation.primary_key if unread.keys().isdisjoint(relation.primary_key) else ()
        return StoredTable(path, primary_key, links, is_sample=not copy.is_complete)

    def _warn_of_the_rest(self, named: set[str]) -> None:
        others = self._others()
        if unlinked := [name for name in others if self._is_offered(name, named)]:
            self.warnings.append(f"graph.tables: not read, as no link leads there: {', '.join(unlinked)}")
        if views := [name for name in others if name not in unlinked]:
            self.warnings.append(
                f"graph.tables: not read, as they are views that the job does not name: {', '.join(views)}"
            )
