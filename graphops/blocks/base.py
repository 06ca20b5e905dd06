"""The interface of a feature block, which computes one family of features.

A block adds columns to questions. A question is one example: an entity at a cutoff time.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from graphops.registry import Method
from graphops.runtime.units import Plan, done
from graphops.runtime.workspace import Workspace
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin
from graphops.tables.joins import Rows
from graphops.tables.rows import Tables
from graphops.tasks.base import Questions, Task


@dataclass(frozen=True)
class BlockContext:
    """The inputs of a block.

    Attributes:
        tables: The data set, whose rows the block reads and joins.
        of: The name of the entity table.
        questions: The task's examples, and what the task knows about them.
        workspace: The seed, the device and the scratch folder.
    """

    tables: Tables
    of: str
    questions: Questions
    workspace: Workspace


@dataclass(frozen=True)
class Block(Method):
    """Computes feature columns for each question, using only rows up to the question's `TIME`.

    Predictors see the columns, and know nothing of where they came from. A column is float32 with NaN for what is
    missing, or a list of those. Its name up to `DETAIL` is the group that reasons and the report show. A column that is
    added with `with_features` also says what it was made from, so that a leak is blamed on the user's own column.

    Examples:
        >>> class Clock(Block):
        ...     name = "clock"
        ...     def width(self, dataset, task):
        ...         return 1
        ...     def describe(self, context, rows, fitted):
        ...         return done(rows.map(lambda some: extended(some, {"time": times_of(some).astype("float32")})))
    """

    reads_columns: ClassVar[bool] = False  # `fit` reads the earlier blocks' columns, which are therefore stored first
    needs_target: ClassVar[bool] = False  # It reads each question's label, so it does not apply to lists.

    def width(self, dataset: Dataset, task: Task) -> int:
        """Return how many columns the block expects to add, for `plan`, or 0 if it does not apply to this task."""
        raise NotImplementedError

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Return what `describe` needs, as JSON that is saved with the model, or None to leave the block out."""
        return done({})

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        """Return the rows with the block's columns added."""
        raise NotImplementedError

    def origins(self, context: BlockContext) -> dict[str, Origin | None]:
        """Return the user's column behind each group that was added without a record, or None if it cannot leak."""
        return {}
