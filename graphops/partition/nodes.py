"""Pass 2: number one shard's nodes, and tell every piece of edges the numbers of its ids."""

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
from graphops.partition.tally import Counts, Tally
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, add_outbox


class Attributes(TypedDict, total=False):
    labelled: int
    split_sizes: list[int]
    zero_features: int
    feature_norm_sum: float


class Numbered(Attributes):
    nodes: int
    outbox: int  # the answers
    sides: list[int]  # the nodes that are neither end, only sources, only targets, and both
    linked: bool  # some edge names a row of the node table
    tally: Counts


class Joined(TypedDict):
    covered: int
    tally: Counts


def _distinct_rows(rows: Inbox, key: str, source: GraphSource, tally: Tally) -> pa.Table | None:
    """The first row of each id, in the order of the files."""
    if not (tables := rows.tables()):
        return None
    table = join_node_rows(tables)
    codes = plain(table["id"]).dictionary_encode().indices.to_numpy()  # numbered by first appearance
    first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    if first.all():
        return table
    repeated = table["id"].filter(~first)[:3].to_pylist()
    if source.duplicate_nodes == "stop":
        raise InputError(
            f"{key} has more than one row for the id {repeated[0]!r}. Set graph.duplicate_nodes to drop to keep "
            "the first, or graph.partitions if the folder holds several snapshots"
        )
    tally.count(tally.dropped, "duplicate", len(first) - first.sum(), repeated)
    return table.filter(first)


def _encoded(table: pa.Table, encoding: Features) -> Numeric:
    """The scanned features of `table`, whose rows are all null for the nodes that the user's table lacks."""
    width = sum(column.width for column in encoding.numeric)
    if encoding.entries is None:
        numeric = np.empty((len(table), 0), np.float32)
        if width:
            numeric = read_vectors(plain(table["features"]), width, "the features", 0)
    else:
        from scipy.sparse import csr_array

        columns, values = plain(table["entry_columns"]), plain(table["entry_values"])
        indptr = np.concatenate([[0], np.cumsum(list_lengths(columns))])
        stored = values.flatten().to_numpy().copy(), columns.flatten().to_numpy().copy(), indptr
        numeric = csr_array(stored, shape=(len(table), width))
    return encode_features(numeric, [plain(table[f"words{i}"]) for i in range(len(encoding.categorical))], encoding)


def _add_features(writer: BundleWriter, table: pa.Table, rows: np.ndarray, encoding: Features) -> np.ndarray:
    """Stores the features of `rows`, where −1 is a node without any, and returns their lengths."""
    table = table.drop_columns([name for name in ("id", "label") if name in table.column_names])
    positions = pa.array(rows, mask=rows < 0)
    if encoding.entries is not None:
        encoded = _encoded(table.take(positions), encoding)
        add_sparse_rows(writer, "features", encoded)
        return np.sqrt(encoded.power(2, np.float64).sum(axis=1)).astype(np.float32)
    norms = np.zeros(len(rows), np.float32)
    for block in blocks(0, len(rows), node_piece_rows(4 * encoding.width)):
        values = _encoded(table.take(positions[block]), encoding)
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
    """Nodes are ordered by key. The key only places a node: ids are compared exactly."""
    tally, id_type = Tally(), TEXT if text_ids else pa.int64()
    table = _distinct_rows(rows, "graph.nodes", source, tally) if rows else None
    listed = 0 if table is None else len(table)
    mentions = named.tables()
    parts = [plain(part["id"]).cast(id_type) for part in ([] if table is None else [table]) + mentions]
    encoded = pa.concat_arrays([pa.array([], id_type), *parts]).dictionary_encode()
    ids, codes = encoded.dictionary, encoded.indices.to_numpy()  # the listed ids come first

    if rows and len(ids) > listed:
        examples = ids[listed : listed + 3].to_pylist()
        if source.missing_nodes == "stop":
            raise InputError(
                f"graph.edges names the node {examples[0]!r}, which graph.nodes lacks. "
                "Set graph.missing_nodes to add or drop"
            )
        if source.missing_nodes == "add":
            tally.count(tally.mended, "missing_node", len(ids) - listed, examples)
        else:
            tally.examples["missing_node"], ids = list(map(str, examples)), ids[:listed]
    if mentions and "type" in mentions[0].column_names:
        single_types(encoded.dictionary, codes[listed:], np.concatenate([part["type"].to_numpy() for part in mentions]))
    keys = node_keys(ids)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():  # two strings with one hash
        by_key_then_id = [("key", "ascending"), ("id", "ascending")]
        order = pc.sort_indices(pa.table({"key": keys, "id": ids}), by_key_then_id).to_numpy().astype(np.int64)
    number = np.full(len(encoded.dictionary), -1, np.int32)
    number[order] = np.arange(len(order), dtype=np.int32)
    answers, borders = pa.table({"number": number.take(codes[listed:])}), accumulate(map(len, mentions), initial=0)
    outbox = add_outbox(writer, (answers[first:stop] for first, stop in pairwise(borders)))
    named_as = np.concatenate([np.empty(0, np.int8), *(part["side"].to_numpy() for part in mentions)])
    is_named_as = np.zeros((len(encoded.dictionary), 4), bool)
    is_named_as.ravel()[4 * codes[listed:].astype(np.int64) + named_as] = True
    sides = np.bitwise_or.reduce(is_named_as * np.arange(4, dtype=np.int8), axis=1)
    if (spaces := source.id_spaces) and spaces.source != spaces.target:
        sides = np.where(pc.equal(split_space(ids)[0], spaces.source), SOURCE, TARGET).astype(np.int8)
    writer.add("sides", sides[order])

    writer.add("ids", pa.table({"id": ids.take(order)}))
    writer.add("keys", keys[order])
    found = Attributes()
    if table is not None:
        found = _add_attributes(writer, table, np.where(order < listed, order, -1), target, encoding)
    return Numbered(
        **found,
        nodes=len(ids),
        outbox=outbox,
        sides=np.bincount(sides[order], minlength=4).tolist(),
        linked=bool((codes[listed:] < listed).any()),
        tally=tally.to_json(),
    )


def _add_attributes(
    writer: BundleWriter, table: pa.Table, rows: np.ndarray, target: Target | None, encoding: Features
) -> Attributes:
    """`rows` gives each node's row of `table`, or −1."""
    info = Attributes()
    listed = rows >= 0
    writer.add("listed", listed)
    if target:
        labels = unlabelled_rows(target, len(rows))
        labels[listed] = encode_labels(plain(table["label"]), target)[rows[listed]]
        writer.add("labels", labels)
        info["labelled"] = int(is_labelled(labels).sum())
    if "split" in table.column_names:
        split = np.full(len(rows), NO_SPLIT, np.int8)
        split[listed] = table["split"].to_numpy()[rows[listed]]
        writer.add("split", split)
        if target:
            info["split_sizes"] = np.bincount(split[is_labelled(labels) & (split >= 0)], minlength=3).tolist()
    if segments := [name for name in table.column_names if name.startswith(SEGMENT_PREFIX)]:
        writer.add("segments", table.select(segments).take(pa.array(rows, mask=~listed)))
        table = table.drop_columns(segments)
    if encoding.columns:
        norms = _add_features(writer, table, rows, encoding)
        writer.add("feature_norms", norms)
        info |= {"zero_features": int((norms == 0).sum()), "feature_norm_sum": float(norms.sum(dtype=np.float64))}
    return info


def join_embeddings(
    writer: BundleWriter, vector_rows: Inbox, nodes: BundleRef, key: str, source: GraphSource, vectors: Features
) -> Joined:
    """Puts outside vectors in the order of the shard's nodes. A node without one gets zeros."""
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
