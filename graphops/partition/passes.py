"""The units of the partition's first three passes, and the shuffles between them.

The package's docstring describes the passes, and the terms unit, bundle and outbox.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

from graphops.errors import InputError
from graphops.io.inputs import EdgeTable, GraphInputs, NodeTable
from graphops.io.location import Location
from graphops.io.settings import ROW_NUMBER
from graphops.io.tables import Span, group_spans
from graphops.matrix.residency import release_unit
from graphops.partition.edges import Bucketed, bucket_edges
from graphops.partition.nodes import Numbered
from graphops.partition.scan import PIECE_ROWS, Scanned, edge_piece_rows, node_piece_rows, scan_edges, scan_nodes
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.exchange import Outbox, deliver
from graphops.runtime.units import Plan, Receipt, done, refs, run_units, side_by_side, units_for

# The output of a smaller pass is kept, so that one damaged shard can be rebuilt alone. The value is a judgement.
LEAST_RELEASED_BYTES = 1 << 30


def release_if_large(receipt: Location, made: Sequence[Receipt[Any]]) -> Plan[None]:
    """Delete the bundles of a finished pass if they take up at least `LEAST_RELEASED_BYTES`."""
    if (size := sum(each.ref.size for each in made)) >= LEAST_RELEASED_BYTES:
        yield from run_units([release_unit(receipt, refs(made), size)])


def scan_node_table(
    folder: Location, table: NodeTable, inputs: GraphInputs, shards: int
) -> Plan[list[Receipt[Scanned]]]:
    """Run pass 1 on a node table, which sends its rows to the outboxes of their shards."""
    scan = partial(
        scan_nodes,
        columns=table.columns,
        features=table.features,
        source=inputs.source,
        shards=shards,
        id_bytes=inputs.id_bytes,
    )
    return _scan(folder, "scan-nodes", scan, table, node_piece_rows(table.features.stored_width))


def scan_edge_table(folder: Location, inputs: GraphInputs, shards: int) -> Plan[list[Receipt[Scanned]]]:
    """Run pass 1 on the edge table, if there is one."""
    if not inputs.edges:
        return done([])
    scan = partial(
        scan_edges,
        columns=inputs.edges.columns,
        source=inputs.source,
        shards=shards,
        piece_rows=edge_piece_rows(inputs.id_bytes),
    )
    return _scan(folder, "scan-edges", scan, inputs.edges, PIECE_ROWS)


def _scan(
    folder: Location, name: str, scan: Callable[..., Scanned], table: EdgeTable | NodeTable, rows: int
) -> Plan[list[Receipt[Scanned]]]:
    """Scan a table in parallel parts of about `rows` rows.

    Text files are first split at line ends, which is wrong if one lies inside a quoted value. If any part fails, the
    files are scanned again from their starts, which either succeeds or reports the true cause and line.
    """
    tasks = group_spans(table.files, rows, cut_text=ROW_NUMBER not in table.columns.names)
    receipts = yield from run_units(units_for(folder, name, (partial(_try_scan, scan, spans) for spans in tasks)))
    if all(receipt.info is not None for receipt in receipts):
        return cast(list[Receipt[Scanned]], receipts)
    tasks = group_spans(table.files, rows, cut_text=False)
    return (yield from run_units(units_for(folder, f"{name}-whole", (partial(scan, spans=spans) for spans in tasks))))


def _try_scan(scan: Callable[..., Scanned], spans: Sequence[Span], writer: BundleWriter) -> Scanned | None:
    """Scan the spans, or return None if that fails and a text file was split, since the split may be the cause."""
    try:
        return scan(writer, spans=spans)
    except InputError:
        if not any(span.byte_range for span in spans):
            raise
        writer.discard()
        return None


def outboxes_of(receipts: Sequence[Receipt[Scanned]] | Sequence[Receipt[Bucketed]]) -> list[Outbox]:
    return [Outbox(receipt.ref, at) for receipt in receipts for at in receipt.info["outboxes"]]


def number_shards(
    folder: Location,
    edge_scans: Sequence[Receipt[Scanned]],
    node_scans: Sequence[Receipt[Scanned]],
    shards: int,
    number: Callable[..., Numbered],
) -> Plan[list[Receipt[Numbered]]]:
    """Run pass 2: shuffle the scanned ids and node rows to their shards, and call `number` on each shard."""
    named, rows = yield from side_by_side(
        deliver(folder, name, outboxes_of(scans), shards) for name, scans in (("ids", edge_scans), ("rows", node_scans))
    )
    numbering = (
        partial(number, rows=rows[shard] if node_scans else None, named=named[shard]) for shard in range(shards)
    )
    return (yield from run_units(units_for(folder, "nodes", numbering)))


def bucket_pieces(
    folder: Location,
    edge_scans: Sequence[Receipt[Scanned]],
    numbered: Sequence[Receipt[Numbered]],
    starts: Sequence[int],
    directed: bool,
    type_names: tuple[str, ...],
) -> Plan[list[Receipt[Bucketed]]]:
    """Run pass 3: send the node numbers back to the scans, and bucket each scan's edges by target shard."""
    firsts = [0, *accumulate(len(scan.info["outboxes"]) for scan in edge_scans)]
    answers = yield from deliver(
        folder, "numbers", [Outbox(shard.ref, shard.info["outbox"]) for shard in numbered], firsts[-1]
    )
    bucket = partial(bucket_edges, starts=starts, directed=directed, type_names=type_names)
    bucketing = (
        partial(bucket, scanned=scan.ref, answers=answers[first:stop])
        for scan, (first, stop) in zip(edge_scans, pairwise(firsts), strict=True)
    )
    return (yield from run_units(units_for(folder, "buckets", bucketing)))
