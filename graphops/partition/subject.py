"""What the nodes of flattened tables stand for, and how their ids turn back into the user's own."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import in_users_type, split_space


@dataclass(frozen=True)
class Subject:
    table: str  # that the labels are about
    id_type: pa.DataType
    time_type: pa.DataType | None  # of the questions, if they have times

    def is_asked(self, stored_ids: pa.Array) -> pa.Array:
        """An untimed graph has other tables' rows among its nodes too."""
        return stored_ids.is_valid() if self.time_type else pc.equal(split_space(stored_ids)[0], self.table)

    def columns(self, stored_ids: pa.Array) -> dict[str, pa.Array]:
        spaces, ids = split_space(stored_ids)
        columns = {"id": in_users_type(ids, self.id_type)}
        if self.time_type is None:
            return columns
        times = pc.list_element(pc.split_pattern(spaces, "/"), 0)
        if pa.types.is_temporal(self.time_type):
            times = times.cast(pa.int64()).cast(pa.timestamp("us"))
        return columns | {"time": times.cast(self.time_type)}

    def moments(self, stored_ids: pa.Array) -> dict[str, np.ndarray]:
        """When each question was `asked`, and when its label became `known`."""
        both = pc.split_pattern(split_space(stored_ids)[0], "/").flatten().cast(pa.float64()).to_numpy()
        return {"asked": both[::2], "known": both[1::2]}
