"""Scored candidates for a role in the schema, and the one resolver that chooses among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

# Every rule scores on this scale. A telling name reaches it with values that do not contradict the name, and a weak
# name needs values that are unlikely to match by chance. A candidate that is one point short is a doubt.
ACCEPTED = 3


@dataclass(frozen=True)
class RoleCandidate(Generic[T]):
    """One proposal for a role, such as a column for a table's time. `reason` is shown to the user."""

    value: T
    score: int
    reason: str


@dataclass(frozen=True)
class Resolution(Generic[T]):
    """The outcome for one role: a chosen candidate, or the candidates that are in doubt, or neither."""

    chosen: RoleCandidate[T] | None = None
    doubts: tuple[RoleCandidate[T], ...] = ()

    @property
    def is_tie(self) -> bool:
        """Whether several candidates are good enough, so that the role exists but its holder is unknown."""
        return any(candidate.score >= ACCEPTED for candidate in self.doubts)


def resolve(candidates: Iterable[RoleCandidate[T]], *, any_will_do: bool = False) -> Resolution[T]:
    """Choose the candidate with the highest score, if that score is accepted and no other candidate has it.

    Args:
        candidates: All proposals for one role.
        any_will_do: Break a tie by taking the first, because the choice cannot change an answer.
    """
    plausible = [candidate for candidate in candidates if candidate.score >= ACCEPTED - 1]
    highest = max((candidate.score for candidate in plausible), default=0)
    best = tuple(candidate for candidate in plausible if candidate.score == highest)
    if highest >= ACCEPTED and (len(best) == 1 or any_will_do):
        return Resolution(chosen=best[0])
    return Resolution(doubts=best)
