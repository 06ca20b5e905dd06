"""What a window question tells the feature blocks and the leakage checks about the way its labels were made."""

from dataclasses import dataclass

import numpy as np

from graphops.tables.features import Origin
from graphops.tables.joins import Rows
from graphops.tables.observed import Coverage
from graphops.tables.timeline import Timeline
from graphops.tasks.windows import NO_TIME, Duration


@dataclass(frozen=True)
class Window:
    """How each label was made from the events that followed its cutoff.

    Attributes:
        events: The target's rows that count, in the shards of their entities.
        statistic: The aggregate of the events: count, sum, mean, min, max or distinct. For `next` it is the mean.
        length: The length of the window.
        dates: The cutoffs of the past questions. With `is_by_age`, they only span those cutoffs.
        at: The cutoff of the open questions.
        column: The table of the events, and the column of their values if that is a plain column.
        deciding: The columns of that table which say whether a row counts, and for how much.
        settles: The time after an event until those columns are final, or None if the job does not say.
        route: The tables that lead from the events to the entities.
        timeline: The profile of the events over time.
        coverage: The gaps in the events, up to the open questions.
        asks_for_none: Whether the answer is yes when there are no events.
        after: The time from a cutoff to the start of its window.
        parent_columns: Like `deciding`, for the columns of the tables that the events point to.
        is_by_age: Whether each entity is asked about once, at a fixed time after its own.
        has_classes: Whether the events' values are the codes of classes, which cannot be added up or averaged.
        waiting: For a question with `when`, the changes in each entity's rows that exist but do not count yet.
    """

    events: Rows
    statistic: str
    length: Duration
    dates: np.ndarray
    at: float
    column: tuple[str, str | None]
    deciding: tuple[str, ...]
    settles: Duration | None
    route: tuple[str, ...]
    timeline: Timeline
    coverage: Coverage
    asks_for_none: bool
    after: Duration = NO_TIME
    parent_columns: tuple[Origin, ...] = ()
    is_by_age: bool = False
    has_classes: bool = False
    waiting: Rows | None = None
