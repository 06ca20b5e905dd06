"""The section `update` of metrics.json, which only `graphops update` writes. docs/updates.md explains each key."""

from typing import NotRequired, TypedDict


class UpdateSummary(TypedDict):
    """What kind of night it was, and why. A full run has none of the optional keys."""

    is_full: bool
    reason: str
    previous: str | None
    needs: list[str]  # the earlier runs that it builds on, the full one first
    new_files: NotRequired[int]
    new_edges: NotRequired[int]
    repeated_edges: NotRequired[int]
    new_nodes: NotRequired[int]
    changed_nodes: NotRequired[int]
    error: NotRequired[float]  # of the vectors since the full run, as a multiple of their spread
    error_bound: NotRequired[float]
    full_date: NotRequired[str]
    full_seconds: NotRequired[float]


def describe_update(update: UpdateSummary) -> str:
    """Return one or two sentences on what the night did."""
    if update["is_full"]:
        return f"Recomputed everything, because {update['reason']}."
    if not update["changed_nodes"]:
        return f"Nothing has changed: {update['reason']}."
    repeated = update["repeated_edges"]
    repeats = {0: "", 1: " Another edge repeats an old one."}.get(
        repeated, f" Another {repeated:,} edges repeat old ones."
    )
    return (
        f"Updated {update['changed_nodes']:,} nodes, {update['new_nodes']:,} of them new, for {update['new_edges']:,} "
        f"new edges.{repeats} Since the full run of {update['full_date']}, the vectors have drifted from exact ones by "
        f"an estimated {update['error']:.2f} of their spread. Above {update['error_bound']:.2f}, everything is "
        "recomputed."
    )
