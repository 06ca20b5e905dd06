"""The entity table of a graph that was built from linked tables."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import in_users_type, space_prefix, split_space


@dataclass(frozen=True)
class Subject:
    """The table whose rows are labelled and predicted, and the type of its key."""

    table: str  # its name, which is also the id space of its rows
    id_type: pa.DataType

    def is_asked(self, stored_ids: pa.Array) -> pa.Array:
        """Mark the nodes that are rows of this table. The graph also has nodes for the rows of other tables."""
        return pc.equal(split_space(stored_ids)[0], space_prefix(self.table))

    def columns(self, stored_ids: pa.Array) -> dict[str, pa.Array]:
        """Convert stored ids back to the table's own key values, as the output column `id`."""
        return {"id": in_users_type(split_space(stored_ids)[1], self.id_type)}
