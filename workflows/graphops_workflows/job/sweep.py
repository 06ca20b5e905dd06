"""The candidates of a job that names none."""

from graphops.embedding.candidate import Candidate

NOISE = Candidate("noise", layers=0)


def default_sweep(*, has_edges: bool, has_features: bool, for_links: bool) -> tuple[Candidate, ...]:
    """Shallow layers keep each node's edges apart; labels and unseen links need depth and a small self weight."""
    structure = [
        Candidate("paper", weights="mean", layers=2),
        Candidate("shallow", dim=512, layers=(1, 2)),
        Candidate("fastrp", aggregator="fastrp"),
        Candidate("deep", weights="mean", epsilon=-0.7, layers=(4, 8, 16, 32)),
        # Whitening undoes the pull of the few strongest directions. It shares its propagation with `deep`.
        Candidate(
            "whitened", weights="mean", epsilon=-0.7, layers=(16, 32, 64) if for_links else (16, 32), whiten=True
        ),
    ]
    both = [
        Candidate("smoothed", features="contextual", weights="mean", epsilon=0.0, layers=(1, 2)),
        # Where neighbours differ from a node, averaging erases its own features. Side by side, they stay.
        Candidate("hops", features="contextual", weights="mean", epsilon=0.0, layers=2, concat=True),
        Candidate("mixed", features="norf+contextual", weights="mean", layers=(1, 2)),
    ]
    features = [Candidate("features", features="contextual", layers=0)]
    return (*structure * has_edges, *features * has_features, *both * (has_edges and has_features), NOISE)
