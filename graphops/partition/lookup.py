"""Looking up one node's neighbours in a graph's own files, by reading them once in one process."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import TEXT, canonical_ids, in_space, plain
from graphops.io.inputs import GraphInputs, Table
from graphops.io.kinds import moment_of, read_moments
from graphops.io.settings import ROW_NUMBER
from graphops.io.tables import Batch, group_spans, read_span
from graphops.partition.scan import end_ids
from graphops.partition.tally import Tally

NEIGHBOUR = "neighbour"
_BATCH_ROWS = 1 << 18


def neighbours_of(inputs: GraphInputs, node: str) -> pa.Table:
    """Return the `NEIGHBOUR`s that share an edge with `node` up to the job's `as_of`, with any type of that edge.

    Nodes are given as text. In a graph with id spaces or node types, that text is as in "user:7".
    """
    if not (edges := inputs.edges):
        return pa.table({NEIGHBOUR: pa.array([], TEXT)})
    columns = edges.columns
    matches = []
    for batch in _batches(edges, columns.names, [columns.source, columns.target]):
        sources, targets = (ids.cast(TEXT) for ids in end_ids(batch, columns, inputs.source, Tally()))
        is_usable = pc.not_equal(sources, targets)
        if inputs.source.as_of is not None and columns.time:
            is_dated = bool(columns.time_form) or pa.types.is_temporal(plain(batch.table[columns.time]).type)
            moments = read_moments(batch, columns.time, columns.time_form).to_numpy(zero_copy_only=False)
            is_usable = pc.and_(is_usable, moments <= moment_of(inputs.source.as_of, is_dated=is_dated))
        types = {"edge type": plain(batch.table[columns.type]).cast(TEXT)} if columns.type else {}
        for own, other in ((sources, targets), (targets, sources)):
            matches.append(pa.table({NEIGHBOUR: other, **types}).filter(pc.and_(is_usable, pc.equal(own, node))))
    neighbours = pa.concat_tables(matches)
    return neighbours.group_by(neighbours.column_names, use_threads=False).aggregate([])


def node_rows(inputs: GraphInputs, nodes: pa.Array, columns: Sequence[str]) -> pa.Table:
    """Return some columns of the node table for each of `nodes`, with nulls for one that it does not list."""
    table = inputs.nodes
    if not (table and columns):
        return pa.table({})
    key = table.columns.id
    id_spaces = inputs.source.id_spaces
    space_column = table.columns.space
    ids = []
    rows = []
    names = list(dict.fromkeys([key, *filter(None, [space_column]), *columns]))
    for batch in _batches(table, names, [key]):
        space = plain(batch.table[space_column]) if space_column else id_spaces and id_spaces.nodes
        batch_ids = canonical_ids(batch.table[key], batch.where(key)).values.cast(TEXT)
        batch_ids = batch_ids if space is None else in_space(space, batch_ids)
        is_wanted = pc.is_in(batch_ids, nodes)
        ids.append(batch_ids.filter(is_wanted))
        rows.append(pa.table({name: plain(batch.table[name]) for name in columns}).filter(is_wanted))
    return pa.concat_tables(rows, promote_options="permissive").take(pc.index_in(nodes, pa.concat_arrays(ids)))


def _batches(table: Table, columns: Sequence[str], ids: Sequence[str]) -> Iterator[Batch]:
    for spans in group_spans(table.files, _BATCH_ROWS, cut_text=ROW_NUMBER not in columns):
        for span in spans:
            yield from read_span(span, columns, ids, _BATCH_ROWS, Counter())
