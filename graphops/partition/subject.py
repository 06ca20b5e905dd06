"""What the nodes of flattened tables stand for, and how their ids turn back into the user's own."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import in_users_type, space_prefix, split_space


@dataclass(frozen=True)
class Subject:
    table: str  # that the labels are about
    id_type: pa.DataType

    def is_asked(self, stored_ids: pa.Array) -> pa.Array:
        """The graph has other tables' rows among its nodes too."""
        return pc.equal(split_space(stored_ids)[0], space_prefix(self.table))

    def columns(self, stored_ids: pa.Array) -> dict[str, pa.Array]:
        return {"id": in_users_type(split_space(stored_ids)[1], self.id_type)}
