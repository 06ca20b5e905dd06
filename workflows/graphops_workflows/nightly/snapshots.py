"""Reading a snapshot: what one run recorded about single nodes, so that `check` can compare them between nights.

For each monitored node, a snapshot has its degree and segments, and for each embedding a sketch, which is a short
random projection of its vector. For the first few thousand nodes it also has wider vectors, on which a linear model
(a probe) is fitted. The history keeps the snapshots of two runs whose verdict was `fine`: the latest, and the first.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.ids import plain
from graphops.io.location import Location
from graphops.outputs.monitoring import IDS_FILE, MONITORED_NODES, NODES_FILE, probe_file, sketches_file
from graphops_workflows.results.document import Monitoring, WatchedVectors


@dataclass(frozen=True)
class Snapshot:
    """The monitoring files in `folder`. All of them have one row for each node, in the order of the nodes' keys."""

    folder: Location
    monitoring: Monitoring
    date: str

    @cached_property
    def nodes(self) -> pa.Table:
        return self._read(NODES_FILE)

    def column(self, name: str) -> np.ndarray | None:
        """Return a column of `nodes`, or None if the run recorded no such column."""
        return _as_array(self.nodes[name]) if name in self.nodes.column_names else None

    @cached_property
    def keys(self) -> np.ndarray:
        return _as_array(self.nodes["key"])

    @cached_property
    def degrees(self) -> np.ndarray:
        return _as_array(self.nodes["degree"])

    def ids(self) -> pa.Table:
        return self._read(IDS_FILE)

    def has(self, vectors: WatchedVectors) -> bool:
        """Return whether the snapshot has an embedding of this name and these settings."""
        return self._number_of(vectors) is not None

    def sketches_and_lengths(self, vectors: WatchedVectors) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's sketch of an embedding, and the length of its whole vector."""
        number = self._number_of(vectors)
        assert number is not None
        rows = _as_array(self._read(sketches_file(number))["row"])
        return rows[:, :-1], rows[:, -1]

    def probe_rows(self, vectors: WatchedVectors) -> np.ndarray:
        """Return the whole vectors of the first few thousand nodes."""
        number = self._number_of(vectors)
        assert number is not None
        return _as_array(self._read(probe_file(number))["row"])

    def positions_in(self, earlier: "Snapshot") -> tuple[np.ndarray, np.ndarray]:
        """Return each node's row in an earlier snapshot, or −1, and whether the node is new since then."""
        rows = np.searchsorted(earlier.keys, self.keys).clip(max=len(earlier.keys) - 1)
        is_old = earlier.keys[rows] == self.keys
        # Of a large graph only the smallest keys are monitored, so a larger one may have been there unseen.
        would_have_shown = (len(earlier.keys) < MONITORED_NODES) | (self.keys < earlier.keys[-1])
        return np.where(is_old, rows, -1), ~is_old & would_have_shown

    def copy_to(self, folder: Location) -> None:
        """Copy all but the ids. The nodes' file goes last, so that its presence shows the copy to be whole."""
        numbers = range(len(self.monitoring["vectors"]))
        for name in [*map(sketches_file, numbers), *map(probe_file, numbers), NODES_FILE]:
            (folder / name).write(self._content(name))

    def _content(self, name: str) -> bytes:
        if (content := (self.folder / name).read()) is None:
            raise FileNotFoundError(f"{self.folder / name} is missing")
        return content

    def _number_of(self, vectors: WatchedVectors) -> int | None:
        identities = [(each["name"], each["settings"]) for each in self.monitoring["vectors"]]
        wanted = vectors["name"], vectors["settings"]
        return identities.index(wanted) if wanted in identities else None

    def _read(self, name: str) -> pa.Table:
        return read_parquet(self.folder / name)


def read_parquet(file: Location) -> pa.Table:
    """Read a whole file, and verify its pages."""
    try:
        return pq.ParquetFile(pa.BufferReader(file.read() or b""), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError):
        raise InputError(f"{file} is missing or damaged. Restore it, or remove its folder") from None


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    """Return a column of numbers as a vector, and a column of lists as a matrix."""
    values = plain(column)
    return (
        values.flatten().to_numpy().reshape(len(values), -1) if pa.types.is_nested(values.type) else values.to_numpy()
    )
