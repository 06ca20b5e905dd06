"""The scratch folders in which plans store their work, and the resources that they may use.

A *plan* is a generator of *units*, which are idempotent tasks, and a *stage* is a plan with a scratch folder of its
own. An *actor* is a long-lived worker process.
"""

from dataclasses import dataclass
from typing import Any

from graphops import __version__
from graphops.hashing import digest
from graphops.io.location import IN_MEMORY, Location
from graphops.runtime.checked import read_checked, write_checked
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import PROCESS_BYTES

# Part of every stage's name. Raise it when stored data or an algorithm changes, and old scratch data is ignored.
SCRATCH_VERSION = 12


def stage_folder(scratch: Location, kind: str, *inputs: Any) -> Location:
    """Return a stage's scratch folder. Its name hashes the inputs, so changed inputs never reuse old results."""
    return scratch / f"{kind}-{digest(__version__, SCRATCH_VERSION, *inputs)}"


def fixed_layout(folder: Location, proposal: dict[str, int]) -> dict[str, int]:
    """Return how a stage is split into units: as an earlier run recorded it, or else `proposal`, which is recorded.

    This lets a run with different resources resume the stage.
    """
    if folder.root == IN_MEMORY.root:
        return proposal
    manifest = folder / "manifest.json"
    if (layout := read_checked(manifest)) is not None:
        return layout
    folder.delete_tree()  # without the manifest, any receipts here cannot be interpreted
    return write_checked(manifest, proposal)


@dataclass(frozen=True)
class Workspace:
    """The scratch location, seed, device and memory budget with which plans are built."""

    scratch: Location = IN_MEMORY
    seed: int = 0
    device: str = "cpu"
    memory: int = 1 << 60  # the budget of one actor, in bytes; in effect unlimited by default
    slab_width: int | None = None  # the columns to propagate at once, if the user has set that
    actors: int = 1
    kept: FittedModel | None = None  # a saved model, whose parameters are used instead of fitting new ones
    resident: int = 0  # the bytes of matrices that may stay in device memory; 0 unless all units run in one process
    keeps_all: bool = False  # if True, no intermediate result is released
    ranges: int | None = None  # if set, layers are computed in blocks, over this many ranges of nodes

    @property
    def devices(self) -> int:
        """The number of units that can compute at once. The threads of one process take turns on its GPU."""
        return 1 if self.device != "cpu" and self.resident else self.actors

    @property
    def room(self) -> int:
        """The bytes that one unit's arrays may take: the budget less the process's own overhead."""
        return self.memory - PROCESS_BYTES

    def beside_embedding(self, folder: Location, size: int) -> Location:
        """Choose where to store a matrix of `size` bytes that is kept until the run ends.

        It stays in GPU memory if it takes at most a sixteenth of the resident budget, and otherwise goes to `folder`.
        """
        return IN_MEMORY / folder.name if self.device != "cpu" and 16 * size <= self.resident else folder

    def folder(self, kind: str, *inputs: Any) -> Location:
        """Return the scratch folder for a piece of work. `inputs` must be everything that the result depends on.

        They are hashed by their `repr`, so that two classes with equal fields get different folders.
        """
        return stage_folder(self.scratch, kind, self.seed, repr((self.kept, inputs)))
