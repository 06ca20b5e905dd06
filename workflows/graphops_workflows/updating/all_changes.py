"""The folder `changes/` of a night that recomputes everything, on which every vector is a change."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from graphops.io.location import Location, retrying
from graphops_workflows.results.document import name_of
from graphops_workflows.results.output import Outcome

_COPIES_AT_ONCE = 16  # as many as publishing moves at once


def stage_all_changes(outcome: Outcome, staging: Location) -> list[Location]:
    """Stage a duplicate of each part of the recommended embedding. There are none if the job saves no vectors.

    The duplicates are published like any other part, so a kill never leaves a half-filled `changes/` that can be read.
    """
    saved = [name for name in outcome.staged if name.startswith("embeddings/")]
    if recommended := outcome.findings.get("recommended"):
        saved = [name for name in saved if name == f"embeddings/{name_of(recommended)}"]
    parts = outcome.staged[saved[0]] if saved else []
    duplicates = [staging / f"all-changes-{number}.parquet" for number in range(len(parts))]
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(_duplicate, parts, duplicates))
    return duplicates


def _duplicate(source: Location, target: Location) -> None:
    """Make a hard link where the storage has them, and otherwise let the storage copy the file."""
    target.delete()  # A killed run may have left a link here, and copying onto it would overwrite the linked file.
    if source.is_local:
        with suppress(OSError):  # Some mounts, such as those of buckets, have no hard links.
            os.link(source.path, target.path)
            return
    system, path = source.resolve()
    retrying(system.copy_file)(path, target.resolve()[1])
