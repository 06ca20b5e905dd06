"""The base class of a job whose files have been inspected, which holds all that is known before Ray starts."""

from dataclasses import dataclass

from graphops import __version__
from graphops.hashing import digest
from graphops.io.inputs import Table
from graphops.io.location import Location
from graphops.runtime.recipe import FittedModel
from graphops.runtime.workspace import SCRATCH_VERSION, Workspace
from graphops.sampling.draws import SAMPLER
from graphops_workflows.job.config import Job


@dataclass(frozen=True)
class Prepared:
    """A job that is ready to run. `given` is the job as the user wrote it, and `kept` is its recipe's saved model."""

    given: Job
    job: Job  # the job with its defaults filled in
    kept: FittedModel | None
    notes: tuple[str, ...]
    actors: int
    resident: int  # the bytes of matrices that may stay in the device's memory

    @property
    def tables(self) -> list[Table]:
        """Every input table that the job reads."""
        raise NotImplementedError

    @property
    def folders(self) -> list[str]:
        """The output's folders that the job may write parts to."""
        raise NotImplementedError

    @property
    def is_small(self) -> bool:
        """Whether starting Ray and its actors would take longer than they could save."""
        raise NotImplementedError

    def partition_folder(self, scratch: Location) -> Location:
        """Return the scratch folder of the first stage, which `keep: partitions` preserves."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        """A hash of the code's version, the job and its inputs. Runs with equal keys have equal results."""
        fingerprints = [table.fingerprints() for table in self.tables]
        return digest(__version__, SCRATCH_VERSION, SAMPLER, repr(self.kept), self.job.what_to_compute(), fingerprints)

    def workspace(self, scratch: Location) -> Workspace:
        resources = self.job.resources
        return Workspace(
            scratch=scratch,
            seed=self.job.seed,
            device=resources.device,
            memory=resources.memory,
            slab_width=resources.slab_width,
            ranges=resources.ranges,
            actors=self.actors,
            kept=self.kept,
            resident=self.resident,
            keeps_all=self.job.keep == "all",
        )
