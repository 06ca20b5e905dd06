"""Reading new edges and new rows of the node table, in the same way as the model's own run read its tables.

They form a small graph, the *fragment*. `kept` is the loaded saved model.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphops.edge_types import TypeGroups
from graphops.errors import InputError
from graphops.graph import Shard
from graphops.io.features import Features
from graphops.io.frames import count_rows
from graphops.io.ids import canonical_ids, is_text
from graphops.io.inputs import inspect_graph
from graphops.io.location import IN_MEMORY
from graphops.io.memory import as_files, as_tables, is_path
from graphops.io.settings import graph_source
from graphops.partition.plan import partition
from graphops.partition.relations import edges_of_relation, relations_of
from graphops.partition.stored import StoredGraph
from graphops.partition.transpose import Direction, both_directions
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import run_plan

MAX_EDGE_ROWS = 20_000_000  # the new rows are partitioned in memory, as one shard; the limit is a judgement


@dataclass(frozen=True)
class Fragment:
    """A small graph of the new nodes and their old neighbours, with its own node numbers."""

    graph: StoredGraph
    relations: list[Shard]  # the incoming edges of all its nodes, and in a directed graph also the outgoing ones

    @property
    def keys(self) -> np.ndarray:
        return self.graph.column("keys", 0)

    def first_relations(self, count: int) -> list[Shard]:
        """Return the edges of the first `count` relations: those in `relations`, and then each group of edge types."""
        graph = self.graph
        if count <= len(self.relations):
            return self.relations
        assert graph.typed
        rows = graph.typed.shard(0)
        of_groups = relations_of(graph)[len(self.relations) : count]
        return self.relations + [edges_of_relation(rows, graph.types, each) for each in of_groups]

    def edges_in(self, direction: Direction) -> Shard:
        """Return the edges over which a node aggregates in that direction."""
        incoming = self.relations[0]
        outgoing = self.relations[-1]
        if direction == "undirected" and self.graph.directed:
            return both_directions(incoming, outgoing, self.graph.duplicate_edges)
        return outgoing if direction == "outgoing" else incoming


def read_fragment(kept: FittedModel, edges: Any, nodes: Any) -> Fragment:
    """Read new edges and nodes with the saved model's settings and feature encoding, and check their ids' type."""
    given = as_tables(edges, nodes)
    tables = {key: given[key] for key in ("edges", "nodes") if given.get(key) is not None}
    tables = {key: table for key, table in tables.items() if is_path(table) or count_rows(table)}
    if not tables:
        raise InputError("there is nothing new: give edges, nodes or both")
    encoding = Features.from_json(kept.manifest["features"]) if kept.manifest["features"] else None
    saved_types = TypeGroups.saved_in(kept.manifest)
    with as_files(kept.manifest["graph"] | tables) as (section, _):
        inputs = replace(inspect_graph(graph_source(section), encoding, saved_types=saved_types), is_fragment=True)
        if sum(table.rows for table in inputs.tables) > MAX_EDGE_ROWS:
            raise InputError(f"apply takes up to {MAX_EDGE_ROWS:,} rows. For more, run the recipe on the whole graph")
        graph = run_plan(partition(inputs, IN_MEMORY, 1)).graph
    has_integers = any("integer" in table.id_kinds for table in inputs.tables)
    had_text_ids = kept.manifest["text_ids"]
    ids_differ = has_integers if had_text_ids else is_text(graph.id_type) and not _are_integers(graph)
    if ids_differ:
        was, now = ("strings", "integers") if had_text_ids else ("integers", "strings")
        raise InputError(f"the model's ids are {was}, and the new ones are {now}. Give them in the same type")
    incoming = graph.adjacency()[0]
    outgoing = Shard.from_edges(graph.nodes, incoming.targets(), incoming.indices, incoming.weights)
    return Fragment(graph, [incoming, outgoing] if graph.directed else [incoming])


def _are_integers(graph: StoredGraph) -> bool:
    return canonical_ids(graph.id_columns(graph.stored_ids(0))["id"], "the new ids").not_integer is None
