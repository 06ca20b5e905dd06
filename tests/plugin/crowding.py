"""A metric, as another package would add it."""

from dataclasses import dataclass

from graphops.metrics import Metric, ScoreInfo
from graphops.scoring.estimate import Measured


@dataclass(frozen=True)
class Crowding(Metric):
    """The mean of |h_i·mean|^power over sampled nodes."""

    name = "crowding"
    scores = (ScoreInfo("pull", "Pull", "How far the vectors lean one way.", higher_is_better=False),)
    power: int = 2

    def measure(self, result, context):
        rows = result.rows("calibration")
        pulls = abs(rows @ rows.mean(axis=0)) ** self.power
        return {"pull": Measured.of(pulls.mean(), pulls)}
