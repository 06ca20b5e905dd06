"""The built-in candidates, and the default sweep: those of them that a job gets if it names none.

docs/choosing.md gives the reason for each, and the graphs that their settings were designed on. A released candidate
changes only to correct a wrong result.

A *candidate* is one way to embed the graph, and gives one result for each of its depths. The candidates below are built
from each other with `replace`. One with `parts` concatenates the results of those parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from graphops.embedding.candidate import Candidate
from graphops.partition.transpose import Direction

_LARGE_EDGE_ROWS = 1_000_000  # above this, propagation takes most of a job's time, so float16 is used; a judgement


@dataclass(frozen=True)
class Situation:
    """The facts about a job and its graph that choose the default sweep."""

    has_edges: bool = True
    has_features: bool = False
    purposes: tuple[str, ...] = ()  # what the vectors are for, such as "labels", "edges", "links" or "retrieval"
    edge_rows: int = 0  # the number of rows in the edge table
    has_times: bool = False
    is_directed: bool = False
    implies_types: bool = False  # whether the edges' only types are those that the types of their nodes imply


def _with_centring(candidate: Candidate) -> Candidate:
    """Return the candidate with the `centre` readout appended, which removes a dominant mean."""
    return replace(candidate, readout=(*candidate.readout, "centre"))


def _in_direction(candidate: Candidate, direction: Direction) -> Candidate:
    """Return the candidate that aggregates over the edges of that direction, under a name that says so."""
    name = f"{candidate.name}_{direction}"
    if candidate.parts:
        parts = (
            replace(part, direction=direction) if not part.parts else _in_direction(part, direction)
            for part in candidate.parts
        )
        return replace(candidate, name=name, parts=tuple(parts))
    return replace(candidate, name=name, direction=direction)


def _with_degree(candidate: Candidate) -> Candidate:
    """Return the candidate with its rows normalised, and the log degree appended as a column."""
    return replace(candidate, readout=(*candidate.readout, "unit", "degree"), normalize=False)


# Candidates that use the edges alone: random features after many layers, the leading eigenvectors (`rounds`), the
# proximity to landmark nodes, and a blend of all three. A width of 255 leaves one column for the degree.
_DEEP = Candidate("deep", weights="mean", epsilon=-0.7, layers=(4, 8, 16, 32))
_WHITENED = replace(_DEEP, name="whitened", layers=(16, 32), whiten=True)
_SMOOTHED = Candidate("smoothed", features="contextual", weights="mean", epsilon=0.0, layers=(1, 2))
_ROUNDS = Candidate("rounds", features="rounds", dim=255, aggregator="walk", layers=(1, 3))
_LANDMARKS = Candidate(
    "landmarks", features="landmarks", dim=255, aggregator="walk", options={"stay": 0.35}, layers=8, readout=("log",)
)
_BLEND = Candidate(
    "blend",
    parts=(replace(_ROUNDS, layers=2), _LANDMARKS, replace(_WHITENED, layers=16)),
    readout=({"name": "components", "width": 255},),
)
# Candidates that use the node features: alone (`table`), with the neighbours' means (`context`), and with the blend.
_TABLE = Candidate("table", features="scaled", dim=512, aggregator="walk", layers=0, normalize=False)
_NEIGHBOUR_MEANS = replace(_TABLE, layers=(1, 2), readout=({"name": "components", "width": 128},))
_CONTEXT = Candidate("context", parts=(replace(_TABLE, share=2.0), _NEIGHBOUR_MEANS), normalize=False)
_JOINED = Candidate("joined", parts=(*_CONTEXT.parts, _with_degree(_BLEND)), normalize=False)

# The same candidates in float16, which halves the time and the memory of a layer.
_DEEP_HALF = replace(_DEEP, name="deep_half", precision="float16")
_WHITENED_HALF = replace(_WHITENED, name="whitened_half", precision="float16")
_ROUNDS_HALF = replace(_ROUNDS, name="rounds_half", precision="float16", options={"round_precision": "float16"})
_BLEND_HALF = replace(
    _BLEND, name="blend_half", parts=(replace(_ROUNDS_HALF, layers=2), _LANDMARKS, replace(_WHITENED_HALF, layers=16))
)
_JOINED_HALF = replace(_JOINED, name="joined_half", parts=(*_CONTEXT.parts, _with_degree(_BLEND_HALF)))

_DIFFUSED = Candidate("diffused", features="scaled", dim=128, aggregator="gcn", layers=4)
# If the labels are too few to decide, the first of these candidates that a job has is recommended.
SOUND_DEFAULTS = (
    *(
        f"{name}{suffix}"
        for name in ("diffused", "joined", "joined_half", "typed", "blend", "blend_half")
        for suffix in ("_undirected", "")
    ),
    "table",
)
# On a directed graph these are also tried in each single direction. They are the cheapest of their kinds.
_IN_EACH_DIRECTION = ("shallow", "narrow", "deep", "deep_half", "context")

# Item factors for recommendations. A larger exponent favours popular items more.
_RETRIEVAL_CANDIDATES = [
    Candidate(
        f"{name}{dim}", "factors", dim=dim, aggregator="history", options={"exponent": a}, layers=1, normalize=False
    )
    for name, a in (("factors", 0.5), ("tempered", 0.25), ("level", 0.0))
    for dim in (256, 512)
]

# The half-lives are spaced by factors of four, around the tenth of the edges that is held out.
_HALF_LIVES = {"latest": 0.0125, "recent": 0.05, "fading": 0.2}
_RECENCY_CANDIDATES = [
    *(replace(_RETRIEVAL_CANDIDATES[0], name=f"{name}256", half_life=share) for name, share in _HALF_LIVES.items()),
    *(
        Candidate(f"{name}_popularity", "activity", layers=0, normalize=False, half_life=share)
        for name, share in _HALF_LIVES.items()
    ),
]


_TYPE_COUNTS = Candidate("type_counts", features="type_counts", aggregator="walk", layers=0, normalize=False)


def _with_pca(candidate: Candidate, width: int) -> Candidate:
    """Return the candidate with its readouts replaced by a projection on `width` principal components."""
    return replace(candidate, readout=({"name": "components", "width": width},))


def _typed_candidates(situation: Situation) -> list[Candidate]:
    """Return the candidates that tell the types of edges apart. Their other parts are shared with the usual sweep."""
    either_way: Direction = "undirected" if situation.is_directed else "incoming"
    blend = _with_degree(_BLEND_HALF if situation.edge_rows > _LARGE_EDGE_ROWS else _BLEND)
    blend = _in_direction(blend, either_way) if situation.is_directed else blend
    # Without a self weight, `rounds` also finds the groups of nodes that a type sets against each other.
    by_type = (
        _with_pca(_TYPE_COUNTS, 128),
        _with_pca(replace(_TYPE_COUNTS, layers=1, direction=either_way), 64),
        replace(_ROUNDS, dim=256, layers=1, direction=either_way, apart=("types",), options={"round_self_weight": 0}),
        Candidate("neighbours", aggregator="walk", layers=1, apart=("types", "directions")),
    )
    diffused = _with_centring(replace(_DIFFUSED, direction=either_way))
    near = Candidate("near", layers=1, direction=either_way)
    near_by_type = Candidate("near_by_type", layers=1, apart=("types", "directions"))
    means = replace(_NEIGHBOUR_MEANS, dim=256, apart=("types", "directions"))
    reduced_by_type = _with_pca(Candidate("by_type", parts=by_type, normalize=False), 64)
    return [
        _TYPE_COUNTS,
        Candidate("typed_shallow", parts=(near, near_by_type, replace(by_type[0], share=0.5))),
        Candidate("typed", parts=(blend, *by_type), normalize=False),
        Candidate("typed_diffused", parts=(diffused, replace(diffused, dim=256, apart=("types",))), normalize=False),
        Candidate("typed_joined", parts=(_CONTEXT.parts[0], means, blend, reduced_by_type), normalize=False),
    ]


@cache
def catalogue(situation: Situation) -> Mapping[str, Candidate]:
    """Return every built-in candidate by name."""
    whitened_depths = (16, 32, 64) if "links" in situation.purposes else (16, 32)
    candidates = (
        Candidate("paper", weights="mean", layers=2),
        _with_centring(Candidate("shallow", dim=512, layers=(1, 2))),
        _with_centring(Candidate("narrow", layers=(1, 2))),
        Candidate("fastrp", aggregator="fastrp"),
        *map(_with_centring, (_DEEP, _DEEP_HALF)),
        *(replace(each, layers=whitened_depths) for each in (_WHITENED, _WHITENED_HALF)),
        *(_with_degree(_with_centring(each)) for each in (_ROUNDS, _ROUNDS_HALF, _LANDMARKS)),
        *map(_with_degree, (_BLEND, _BLEND_HALF)),
        Candidate("features", features="contextual", layers=0),
        _SMOOTHED,
        replace(_SMOOTHED, name="hops", layers=2, concat=True),
        Candidate("mixed", features="norf+contextual", weights="mean", layers=(1, 2)),
        _TABLE,
        _CONTEXT,
        _with_centring(_DIFFUSED),
        _JOINED,
        _JOINED_HALF,
        *_RETRIEVAL_CANDIDATES,
        *_RECENCY_CANDIDATES,
        Candidate("noise", layers=0),
    )
    with_layers = [
        each for each in candidates if each.depths[-1] and each not in (*_RETRIEVAL_CANDIDATES, *_RECENCY_CANDIDATES)
    ]
    directed = [_in_direction(each, direction) for direction in ("undirected", "outgoing") for each in with_layers]
    return {candidate.name: candidate for candidate in (*candidates, *directed, *_typed_candidates(situation))}


def sweep_for(situation: Situation) -> tuple[Candidate, ...]:
    """Return the default candidates for a job, ending with the control `noise`."""
    names = [candidate.name for candidate in _RETRIEVAL_CANDIDATES] if "retrieval" in situation.purposes else []
    if names and situation.has_times:
        names += [candidate.name for candidate in _RECENCY_CANDIDATES]
    if set(situation.purposes) == {"retrieval"}:
        names += ["fastrp"]
    elif situation.has_edges:
        names += ["shallow", "deep", "whitened", "rounds", "landmarks", "blend"]
    if situation.has_features and set(situation.purposes) != {"retrieval"}:
        names += ["table", "context", "diffused", "joined"] if situation.has_edges else ["table"]
    known = catalogue(situation)
    if situation.edge_rows > _LARGE_EDGE_ROWS:
        names = [f"{name}_half" if f"{name}_half" in known else name for name in names]
        if situation.purposes[:1] == ("labels",):  # the extra width of `shallow` helps only reconstruction
            names = ["narrow" if name == "shallow" else name for name in names]
    if situation.is_directed:
        both = [f"{name}_undirected" if f"{name}_undirected" in known else name for name in names]
        names = both + [name + suffix for name in names if name in _IN_EACH_DIRECTION for suffix in ("", "_outgoing")]
    return tuple(known[name] for name in [*names, "noise"])


def for_types(sweep: tuple[Candidate, ...], situation: Situation, *, has_types: bool) -> tuple[Candidate, ...]:
    """Return a default sweep with the candidates for typed edges added if the graph `has_types`, or else removed.

    This is a step of its own, since only reading all edges shows for certain whether any weight is negative.
    """
    typed = _typed_candidates(situation)
    # Reconstruction ignores the types, so by itself it would choose vectors that ignore them too.
    is_only_reconstructed = set(situation.purposes) == {"edges"} and not situation.implies_types
    usual = sweep_for(situation) if is_only_reconstructed else tuple(each for each in sweep if each not in typed)
    if not has_types or set(situation.purposes) == {"retrieval"}:
        return usual
    has_features = any(each.uses_features for each in usual)
    added = tuple(each for each in typed if has_features or not each.uses_features)
    # The last of the usual candidates is the control `noise`, which always stays.
    return (*added, usual[-1]) if is_only_reconstructed else usual + added
