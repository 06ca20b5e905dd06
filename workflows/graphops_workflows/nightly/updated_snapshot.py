"""The monitored nodes after an update: those of the last full run, with the changes of its chain applied."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.graph import blocks
from graphops.io.ids import plain
from graphops.io.vectors import as_lists
from graphops.outputs.monitoring import (
    IDS_FILE,
    MONITORED_NODES,
    NODES_FILE,
    PARQUET_OPTIONS,
    PROBE_ROWS,
    probe_file,
    probe_rows,
    sketches_file,
    sketches_with_lengths,
)
from graphops.partition.scan import SEGMENT_PREFIX
from graphops.predict.saved_rows import VECTORS, vectors_in
from graphops.runtime.chain import ModelChain
from graphops_workflows.nightly.snapshots import Snapshot, read_parquet
from graphops_workflows.results.output import OutputFolder

_OF_A_NEW_NODE = {"class": -1, "score": np.nan, "degree": 0}


@dataclass(frozen=True)
class UpdatedSnapshot(Snapshot):
    """A snapshot of the one embedding that updates keep current. `folder` holds the full run's monitoring files."""

    chain: ModelChain

    def _read(self, name: str) -> pa.Table:
        return self._ids() if name == IDS_FILE else self._tables[name]

    def _content(self, name: str) -> bytes:
        sink = pa.BufferOutputStream()
        pq.write_table(self._read(name), sink, **PARQUET_OPTIONS)
        return sink.getvalue().to_pybytes()

    @cached_property
    def _full(self) -> Snapshot:
        results = OutputFolder(self.chain.runs[0].uri).results()
        assert results and results["monitoring"]
        return Snapshot(self.folder, results["monitoring"], self.date)

    @cached_property
    def _last_key(self) -> int:
        """The largest key that the full run would have monitored."""
        keys = self._full.keys
        return int(keys[-1]) if len(keys) >= MONITORED_NODES else int(np.iinfo(np.uint64).max)

    @cached_property
    def _tables(self) -> dict[str, pa.Table]:
        full = self._full
        (vectors,) = self.monitoring["vectors"]
        changed_rows = self.chain.changed_rows(VECTORS)
        changed_keys = changed_rows.keys_up_to(self._last_key)
        keys = np.union1d(full.keys, changed_keys)[:MONITORED_NODES]
        old_rows = np.searchsorted(full.keys, keys).clip(max=len(full.keys) - 1)
        is_new = full.keys[old_rows] != keys

        nodes = {
            name: plain(values).take(old_rows)
            for name, values in zip(full.nodes.column_names, full.nodes.columns, strict=True)
        }
        for name in nodes.keys() & _OF_A_NEW_NODE.keys():
            nodes[name] = pc.if_else(is_new, pa.scalar(_OF_A_NEW_NODE[name], nodes[name].type), nodes[name])
        for name in (name for name in nodes if name.startswith(SEGMENT_PREFIX)):
            nodes[name] = pc.coalesce(self._changed_values(name, keys), pc.if_else(is_new, None, nodes[name]))
        neighbours = full.column("neighbours")[old_rows]  # type: ignore[index]
        renumbered = np.searchsorted(keys, full.keys).astype(np.int32)[neighbours]
        is_kept = (neighbours >= 0) & (renumbered < len(keys)) & ~is_new[:, None]
        nodes["neighbours"] = as_lists(np.where(is_kept, renumbered, np.int32(-1)))

        degrees = nodes["degree"].to_numpy().copy()
        sketches = np.column_stack(full.sketches_and_lengths(vectors))[old_rows]
        probe = full.probe_rows(vectors).take(old_rows[:PROBE_ROWS], axis=0, mode="clip")
        changed = np.searchsorted(keys, changed_keys[changed_keys <= keys[-1]])
        for rows in (changed[block] for block in blocks(0, len(changed))):
            stored = changed_rows.find(keys[rows])[1]
            values = vectors_in(stored)
            degrees[rows] = stored["degree"][:, 0]
            sketches[rows] = sketches_with_lengths(values)
            probe[rows[rows < PROBE_ROWS]] = probe_rows(values[rows < PROBE_ROWS])
        return {
            NODES_FILE: pa.table(nodes | {"key": keys, "degree": degrees}),
            sketches_file(0): pa.table({"row": as_lists(sketches)}),
            probe_file(0): pa.table({"row": as_lists(probe)}),
        }

    @cached_property
    def _changed_nodes(self) -> list[pa.Table]:
        """The keys, the ids and any segments of the monitored nodes that the updates changed, the latest first."""
        files = [layer.folder / part["name"] for layer in self.chain.layers[::-1] for part in layer.content["ids"]]
        last_key = pa.scalar(self._last_key, pa.uint64())
        return [table.filter(pc.less_equal(table["key"], last_key)) for table in map(read_parquet, files)]

    def _changed_values(self, name: str, keys: np.ndarray) -> pa.Array:
        """Return the value that an update has recorded in a column for each key, or null."""
        kind = self._full.nodes[name].type
        tables = [
            table.select(["key", name]).drop_null() for table in self._changed_nodes if name in table.column_names
        ]
        return _by_key(tables, keys)[name].cast(kind) if tables else pa.nulls(len(keys), kind)

    def _ids(self) -> pa.Table:
        old = self._full.ids().append_column("key", pa.array(self._full.keys))
        tables = [old, *(table.select(old.column_names) for table in self._changed_nodes)]
        return _by_key(tables, self.keys).drop_columns("key")


def _by_key(tables: list[pa.Table], keys: np.ndarray) -> pa.Table:
    """Return the first row of the tables that has each key, or a row of nulls."""
    joined = pa.concat_tables(tables)
    return joined.take(pc.index_in(keys, plain(joined["key"])))
