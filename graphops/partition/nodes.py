"""Pass 2: number one shard's nodes, and send every piece of edges the numbers of its ids.

A *piece* is a bounded part of the edge table, as pass 1 read it, and a *mention* is an id in one piece. A node's *key*
is the hash of its id. *Outside* vectors are embeddings that the user computed elsewhere.
"""

from itertools import accumulate, pairwise
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.graph import NO_SPLIT, SOURCE, TARGET, blocks, is_labelled, row_norms
from graphops.hashing import node_keys
from graphops.io.features import Features, Numeric, encode_features
from graphops.io.ids import TEXT, plain, split_space
from graphops.io.labels import Target, encode_labels, unlabelled_rows
from graphops.io.settings import GraphSource
from graphops.io.vectors import list_lengths, read_vectors
from graphops.matrix.sparse import add_sparse_rows
from graphops.matrix.tiled import add_rows
from graphops.partition.node_types import single_types
from graphops.partition.scan import SEGMENT_PREFIX, join_node_rows, node_piece_rows, one_id_type
from graphops.partition.tally import Tally, TallyJson
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, add_outbox


class Attributes(TypedDict, total=False):
    """Totals over the labels and features of one shard's nodes."""

    labelled: int
    split_sizes: list[int]
    zero_features: int
    feature_norm_sum: float


class Numbered(Attributes):
    """The summary of a unit that numbered one shard's nodes."""

    nodes: int
    outbox: int  # the position of the outbox that holds the numbers for each piece
    sides: list[int]  # the numbers of nodes that are neither end of an edge, only sources, only targets, and both
    linked: bool  # whether any edge refers to a row of the node table
    tally: TallyJson


class Joined(TypedDict):
    """The summary of a unit that joined outside vectors to a shard. `covered` counts the nodes that got one."""

    covered: int
    tally: TallyJson


def _distinct_rows(rows: Inbox, key: str, source: GraphSource, tally: Tally) -> pa.Table | None:
    """Return the first row of each id, in the order of the files, or None if there are no rows."""
    if not (tables := rows.tables()):
        return None
    table = join_node_rows(tables)
    codes = plain(table["id"]).dictionary_encode().indices.to_numpy()  # numbered by first appearance
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    if is_first.all():
        return table
    repeated = table["id"].filter(~is_first)[:3].to_pylist()
    if source.duplicate_nodes == "stop":
        raise InputError(
            f"{key} has more than one row for the id {repeated[0]!r}. Set graph.duplicate_nodes to drop to keep "
            "the first, or graph.partitions if the folder holds several snapshots"
        )
    tally.count(tally.dropped, "duplicate", len(is_first) - is_first.sum(), repeated)
    return table.filter(is_first)


def _encode_scanned_features(table: pa.Table, encoding: Features) -> Numeric:
    """Encode the scanned features of `table`. A node that the user's table lacks has a row of nulls there."""
    width = sum(column.width for column in encoding.numeric)
    if encoding.entries is None:
        numeric = np.empty((len(table), 0), np.float32)
        if width:
            numeric = read_vectors(plain(table["features"]), width, "the features", 0)
    else:
        from scipy.sparse import csr_array

        columns = plain(table["entry_columns"])
        values = plain(table["entry_values"])
        indptr = np.concatenate([[0], np.cumsum(list_lengths(columns))])
        stored = values.flatten().to_numpy().copy(), columns.flatten().to_numpy().copy(), indptr
        numeric = csr_array(stored, shape=(len(table), width))
    return encode_features(numeric, [plain(table[f"words{i}"]) for i in range(len(encoding.categorical))], encoding)


def _add_features(writer: BundleWriter, table: pa.Table, rows: np.ndarray, encoding: Features) -> np.ndarray:
    """Store the features of `rows`, in which −1 is a node without any, and return their norms."""
    table = table.drop_columns([name for name in ("id", "label") if name in table.column_names])
    positions = pa.array(rows, mask=rows < 0)
    if encoding.entries is not None:
        encoded = _encode_scanned_features(table.take(positions), encoding)
        add_sparse_rows(writer, "features", encoded)
        return np.sqrt(encoded.power(2, np.float64).sum(axis=1)).astype(np.float32)
    norms = np.zeros(len(rows), np.float32)
    for block in blocks(0, len(rows), node_piece_rows(4 * encoding.width)):
        values = _encode_scanned_features(table.take(positions[block]), encoding)
        norms[block] = row_norms(values)
        add_rows(writer, "features", block.start, values)
    return norms


def number_nodes(
    writer: BundleWriter,
    rows: Inbox | None,
    named: Inbox,
    source: GraphSource,
    target: Target | None,
    encoding: Features,
    text_ids: bool,
) -> Numbered:
    """Number one shard's nodes in order of key, and store their ids, labels and features.

    `rows` holds the shard's rows of the node table, and `named` the ids that the edges refer to. Keys only order the
    nodes: ids are compared exactly, so a hash collision merges nothing.
    """
    tally = Tally()
    id_type = TEXT if text_ids else pa.int64()
    table = _distinct_rows(rows, "graph.nodes", source, tally) if rows else None
    table_rows = 0 if table is None else len(table)
    mentions = named.tables()
    parts = [plain(part["id"]).cast(id_type) for part in ([] if table is None else [table]) + mentions]
    encoded = pa.concat_arrays([pa.array([], id_type), *parts]).dictionary_encode()
    # The first `table_rows` ids, and as many codes, are those of the node table. The remaining codes are the mentions.
    ids = encoded.dictionary
    codes = encoded.indices.to_numpy()

    if rows and len(ids) > table_rows:
        examples = ids[table_rows : table_rows + 3].to_pylist()
        if source.missing_nodes == "stop":
            raise InputError(
                f"graph.edges names the node {examples[0]!r}, which graph.nodes lacks. "
                "Set graph.missing_nodes to add or drop"
            )
        if source.missing_nodes == "add":
            tally.count(tally.mended, "missing_node", len(ids) - table_rows, examples)
        else:
            tally.examples["missing_node"] = list(map(str, examples))
            ids = ids[:table_rows]
    if mentions and "type" in mentions[0].column_names:
        single_types(
            encoded.dictionary, codes[table_rows:], np.concatenate([part["type"].to_numpy() for part in mentions])
        )
    keys = node_keys(ids)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():  # a hash collision between two strings
        by_key_then_id = [("key", "ascending"), ("id", "ascending")]
        order = pc.sort_indices(pa.table({"key": keys, "id": ids}), by_key_then_id).to_numpy().astype(np.int64)
    number = np.full(len(encoded.dictionary), -1, np.int32)
    number[order] = np.arange(len(order), dtype=np.int32)
    answers = pa.table({"number": number.take(codes[table_rows:])})
    borders = accumulate(map(len, mentions), initial=0)
    outbox = add_outbox(writer, (answers[first:stop] for first, stop in pairwise(borders)))
    mention_sides = np.concatenate([np.empty(0, np.int8), *(part["side"].to_numpy() for part in mentions)])
    # A node's side is the bitwise OR of its mentions' SOURCE and TARGET flags, which together take four values.
    has_side = np.zeros((len(encoded.dictionary), 4), bool)
    has_side.ravel()[4 * codes[table_rows:].astype(np.int64) + mention_sides] = True
    sides = np.bitwise_or.reduce(has_side * np.arange(4, dtype=np.int8), axis=1)
    if (spaces := source.id_spaces) and spaces.source != spaces.target:
        sides = np.where(pc.equal(split_space(ids)[0], spaces.source), SOURCE, TARGET).astype(np.int8)
    writer.add("sides", sides[order])

    writer.add("ids", pa.table({"id": ids.take(order)}))
    writer.add("keys", keys[order])
    attributes = Attributes()
    if table is not None:
        attributes = _add_attributes(writer, table, np.where(order < table_rows, order, -1), target, encoding)
    return Numbered(
        **attributes,
        nodes=len(ids),
        outbox=outbox,
        sides=np.bincount(sides[order], minlength=4).tolist(),
        linked=bool((codes[table_rows:] < table_rows).any()),
        tally=tally.to_json(),
    )


def _add_attributes(
    writer: BundleWriter, table: pa.Table, rows: np.ndarray, target: Target | None, encoding: Features
) -> Attributes:
    """Store the nodes' labels, split, segments and features. `rows` gives each node's row of `table`, or −1."""
    info = Attributes()
    is_in_table = rows >= 0
    writer.add("listed", is_in_table)
    if target:
        labels = unlabelled_rows(target, len(rows))
        labels[is_in_table] = encode_labels(plain(table["label"]), target)[rows[is_in_table]]
        writer.add("labels", labels)
        info["labelled"] = int(is_labelled(labels).sum())
    if "split" in table.column_names:
        split = np.full(len(rows), NO_SPLIT, np.int8)
        split[is_in_table] = table["split"].to_numpy()[rows[is_in_table]]
        writer.add("split", split)
        if target:
            info["split_sizes"] = np.bincount(split[is_labelled(labels) & (split >= 0)], minlength=3).tolist()
    if segments := [name for name in table.column_names if name.startswith(SEGMENT_PREFIX)]:
        writer.add("segments", table.select(segments).take(pa.array(rows, mask=~is_in_table)))
        table = table.drop_columns(segments)
    if encoding.columns:
        norms = _add_features(writer, table, rows, encoding)
        writer.add("feature_norms", norms)
        info |= {"zero_features": int((norms == 0).sum()), "feature_norm_sum": float(norms.sum(dtype=np.float64))}
    return info


def join_embeddings(
    writer: BundleWriter, vector_rows: Inbox, nodes: BundleRef, key: str, source: GraphSource, vectors: Features
) -> Joined:
    """Store outside vectors in the order of the shard's nodes. A node without one gets zeros."""
    tally = Tally()
    if (table := _distinct_rows(vector_rows, key, source, tally)) is None:
        add_rows(writer, "features", 0, np.zeros((len(Bundle(nodes).array("keys")), vectors.width), np.float32))
        return {"covered": 0, "tally": tally.to_json()}
    ids, given = one_id_type([plain(Bundle(nodes).table("ids")["id"]), plain(table["id"])])
    rows = pc.index_in(ids, given).fill_null(-1).to_numpy()
    unknown = given.filter(pc.invert(pc.is_in(given, ids)))
    tally.count(tally.dropped, "unknown_id", len(unknown), unknown[:3].to_pylist())
    _add_features(writer, table, rows, vectors)
    return {"covered": int((rows >= 0).sum()), "tally": tally.to_json()}
