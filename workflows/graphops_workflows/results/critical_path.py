"""The critical path of a run: the longest chain of units and driver steps that had to wait for each other.

The work of all units, divided by the critical path, is the most that any cluster could speed the run up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

DRIVER = "driver"  # the name of the driver's own steps, between units


class Wait(TypedDict):
    """The seconds that one kind of step in one stage adds to the critical path."""

    stage: str
    step: str
    seconds: float


@dataclass(frozen=True)
class StepChain:
    """Steps that ran one after another, as their total seconds by stage and kind of step."""

    parts: Mapping[tuple[str, str], float] = field(default_factory=dict)
    seconds: float = 0.0

    def followed_by(self, stage: str, step: str, seconds: float) -> "StepChain":
        earlier = self.parts.get((stage, step), 0.0)
        return StepChain({**self.parts, (stage, step): earlier + seconds}, self.seconds + seconds)

    def longest_waits(self, count: int) -> list[Wait]:
        """Return the `count` kinds of step that took the most time, the longest first."""
        longest = sorted(self.parts.items(), key=lambda part: -part[1])[:count]
        return [Wait(stage=stage, step=step, seconds=round(seconds, 3)) for (stage, step), seconds in longest]
