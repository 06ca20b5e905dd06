"""The types of a graph's edges, and their assignment to a bounded number of groups.

Each *group* of types is propagated separately, which is expensive, so rare types share a group. Each type also has a
*counter*: the feature column that counts a node's edges of that type. Counters are cheap, so there are more of them. A
recipe (a saved model) stores both assignments.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

MAX_TYPE_NAMES = 10_000  # A column with more values is probably not a type. The codes below allow 16,384.
# Each group costs a pass over all nodes for each layer, and takes its share of a candidate's columns. With more types
# than groups, the rarer ones share a few groups. Both values are judgements.
MAX_GROUPS = 16
_SHARED_GROUPS = 4
# Counting a node's edges by type is cheap, so many more types are told apart there. Both values are judgements.
MAX_COUNTERS = 128
_SHARED_COUNTERS = 64

# A stored edge has a 16-bit code: the position of its type's name, followed by these two flags.
OUTGOING = 1
NEGATIVE = 2
_FLAG_BITS = 2


def encode(names: np.ndarray, is_negative: np.ndarray | bool) -> np.ndarray:
    """Return the codes of incoming edges, given the position of each one's type name, and its sign."""
    return (names << _FLAG_BITS | np.multiply(is_negative, NEGATIVE)).astype(np.uint16)


def decode(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each edge's position among the type names, whether it is negative, and whether it is outgoing."""
    return codes >> _FLAG_BITS, codes & NEGATIVE > 0, codes & OUTGOING > 0


class EdgeType(NamedTuple):
    """The name of a type of edge, and a sign. Edges without a type have the empty name."""

    name: str
    is_negative: bool = False


class Placement(NamedTuple):
    """The group in which a type is propagated, and the counter in which a node's edges of that type are counted."""

    group: int
    counter: int


def _assign_slots(ranked: list[EdgeType], limit: int, shared: int) -> list[int]:
    """Give each type one of at most `limit` slots. If there are too many, the rarer ones take turns in `shared` slots.

    Types of different signs never share a slot.
    """
    unshared = len(ranked) if len(ranked) <= limit else limit - shared
    slots = list(range(unshared))
    signs = {each.is_negative for each in ranked[unshared:]}
    turns = {sign: cycle(range(shared // len(signs))) for sign in signs}
    shared_slots: dict[tuple[bool, int], int] = {}
    for each in ranked[unshared:]:
        turn = next(turns[each.is_negative])
        slots.append(shared_slots.setdefault((each.is_negative, turn), unshared + len(shared_slots)))
    return slots


@dataclass(frozen=True)
class TypeGroups:
    """The placement of every type of edge, from the most frequent type to the rarest. An untyped graph has none.

    A recipe stores it, so that later runs have the same groups and the same columns.

    Examples:
        >>> TypeGroups.of({EdgeType("pays"): 5, EdgeType("calls"): 9}).names
        ['calls', 'pays']
    """

    placed: tuple[tuple[EdgeType, Placement], ...] = ()

    @staticmethod
    def of(counts: Mapping[EdgeType, int]) -> "TypeGroups":
        """Group the types by their numbers of edges. No label takes part."""
        ranked = sorted(counts, key=lambda each: (-counts[each], each))
        groups = _assign_slots(ranked, MAX_GROUPS, _SHARED_GROUPS)
        counters = _assign_slots(ranked, MAX_COUNTERS, _SHARED_COUNTERS)
        return TypeGroups(tuple(zip(ranked, map(Placement, groups, counters), strict=True)))

    @staticmethod
    def saved_in(manifest: Mapping[str, Any]) -> "TypeGroups":
        """Return the groups in a recipe's manifest. The recipes of earlier releases have none."""
        stored = manifest.get("edge_types", ())
        return TypeGroups(
            tuple(
                (EdgeType(each["name"], each["is_negative"]), Placement(each["group"], each["counter"]))
                for each in stored
            )
        )

    def to_json(self) -> list[dict[str, Any]]:
        return [each._asdict() | placement._asdict() for each, placement in self.placed]

    def __bool__(self) -> bool:
        return bool(self.placed)

    @cached_property
    def placements(self) -> dict[EdgeType, Placement]:
        return dict(self.placed)

    @property
    def count(self) -> int:
        """The number of groups."""
        return len({placement.group for _, placement in self.placed})

    @property
    def counters(self) -> int:
        """The number of counters, each of which counts a node's edges of one type, or of several rare ones."""
        return len({placement.counter for _, placement in self.placed})

    @property
    def is_split(self) -> bool:
        """Whether there are several groups. A single one would only repeat the whole graph."""
        return len(self.placed) > 1

    @cached_property
    def has_names(self) -> bool:
        """Whether any type has a name, so that the edges differ in more than their sign."""
        return any(each.name for each, _ in self.placed)

    @property
    def has_negative(self) -> bool:
        return any(each.is_negative for each, _ in self.placed)

    @property
    def names(self) -> list[str]:
        """A name for each group, as people read it."""
        names = []
        for group in range(self.count):
            first, *others = self.members(group)
            more = f" and {len(others):,} more type{'s' * (len(others) > 1)}" if others else ""
            names.append(self.describe(first) + more)
        return names

    def describe(self, edge_type: EdgeType) -> str:
        """Return a type's name as people read it, with its sign where that is needed."""
        sign = "negative" if edge_type.is_negative else "positive"
        if not (edge_type.name or self.has_names):
            return sign
        name = edge_type.name or "(no type)"
        return f"{name} ({sign})" if edge_type.is_negative else name

    def members(self, group: int) -> list[EdgeType]:
        """Return the types in a group, the most frequent first."""
        return [each for each, placement in self.placed if placement.group == group]

    def is_negative(self, group: int) -> bool:
        return self.members(group)[0].is_negative

    def group_of(self, edge_type: EdgeType) -> int | None:
        """Return a type's group, or None for a type that was unknown when the groups were made."""
        placement = self.placements.get(edge_type)
        return placement.group if placement else None

    def by_code(self, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the group and the counter of every code that edges with these type names can have, or −1."""
        positions, signs, _ = decode(np.arange(len(names) << _FLAG_BITS))
        types = (EdgeType(names[position], sign) for position, sign in zip(positions, signs.tolist(), strict=True))
        groups, counters = np.array([self.placements.get(each, (-1, -1)) for each in types], np.int16).T
        return groups, counters
