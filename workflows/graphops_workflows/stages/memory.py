"""The peak memory of a job of any kind, as a sum of named terms."""

from dataclasses import dataclass

from graphops.io.text_needs import encoder_bytes
from graphops.runtime.units import PROCESS_BYTES, format_bytes
from graphops_workflows.job.prepared import Prepared

RAY_BYTES = 600 << 20  # an allowance for the driver and Ray's own processes


@dataclass(frozen=True)
class PeakMemory:
    """The bytes that a job holds at its peak, over all its processes.

    Attributes:
        working_sets: The arrays of the units that run at the same time.
        processes: Python and the libraries in each worker process, and with Ray also the driver and Ray itself.
        text_models: A copy of any pretrained text encoder in each process.
        resident_matrices: The results that stay in memory between units.
    """

    working_sets: int
    processes: int
    text_models: int
    resident_matrices: int

    @property
    def total(self) -> int:
        return sum(vars(self).values())

    def describe(self) -> str:
        """Return the terms that are not zero, such as "400 MiB of working sets, 400 MiB of processes"."""
        return ", ".join(
            f"{format_bytes(size)} of {name.replace('_', ' ')}" for name, size in vars(self).items() if size
        )


def peak_memory(prepared: Prepared, working_sets: int, resident_matrices: int = 0) -> PeakMemory:
    """Add the cost of the job's processes to what its units hold. Without Ray, all actors share one process."""
    uses_ray = prepared.job.resources.executor == "ray"
    return PeakMemory(
        working_sets=working_sets,
        processes=prepared.actors * PROCESS_BYTES + RAY_BYTES if uses_ray else PROCESS_BYTES,
        text_models=(prepared.actors + 1 if uses_ray else 1) * encoder_bytes(prepared.tables),
        resident_matrices=resident_matrices,
    )
