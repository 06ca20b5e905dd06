"""Finding the run that an update follows, and the job that continues it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from graphops.errors import InputError
from graphops.io.location import Location, retrying
from graphops.partition.profile import Profile
from graphops.runtime.chain import BrokenChain, ModelChain, open_base
from graphops.runtime.recipe import RECIPE
from graphops_workflows.job.config import Job
from graphops_workflows.jobfile import load_job, read_job
from graphops_workflows.lifecycle import INPUT_LOCATIONS
from graphops_workflows.results.chain import whole_chain
from graphops_workflows.results.document import Document, graph_profile
from graphops_workflows.results.output import METRICS, OutputFolder


@dataclass(frozen=True)
class Previous:
    """The run that an update follows."""

    root: Location
    results: Document | None  # a copy of a saved model has none
    model: Location  # the folder of the saved model at the start of its chain
    chain: ModelChain | None  # None if a link is missing or incomplete
    damage: str | None  # a description of the missing or incomplete link

    @staticmethod
    def open(root: Location) -> "Previous":
        """Open a run, and raise `InputError` if it cannot even be recomputed from."""
        if not (root / RECIPE).exists():
            raise InputError(f"{root} holds no finished run with a recipe. Give the output folder of one, or --job")
        results = OutputFolder(root.uri).results()
        try:
            model = open_base(root).folder
        except BrokenChain as error:
            raise InputError(f"{error}. Restore it, or run the original job to start a new space") from None
        try:
            chain = results and (whole_chain(OutputFolder(root.uri), results) or ModelChain.open(root))
        except BrokenChain as error:
            return Previous(root, results, model, None, str(error))
        if results and (missing := OutputFolder(root.uri).missing_files(results)):
            return Previous(root, results, model, None, f"{root / missing[0]} is missing or has been changed")
        return Previous(root, results, model, chain or None, None)

    def job(self, flags: Mapping[str, Any]) -> Job:
        """Return the run's recipe as tonight's job. Its own date is dropped, or it would read that night again."""
        return load_job(self._settings() | {"date": None}, **flags)

    def job_like(self, given: Job) -> Job:
        """Return the run's recipe with the inputs, the date, the folders and the resources of the `given` job."""
        settings = self._settings()
        stated = given.model_dump(mode="json", exclude_unset=True)
        for key in INPUT_LOCATIONS:
            settings["graph"].pop(key, None)
        settings["graph"] |= {key: value for key, value in stated["graph"].items() if key in INPUT_LOCATIONS and value}
        settings["resources"] = stated.get("resources", {})
        return load_job(settings | {key: getattr(given, key) for key in ("date", "out", "scratch", "keep")})

    def _settings(self) -> dict[str, Any]:
        return read_job(self.root / RECIPE) | {"recipe": self.model.uri}


def profile_of(results: Document) -> Profile:
    """Return the graph's profile from the results of a run that can be updated."""
    profile = graph_profile(results)
    assert profile
    return profile


def find_previous(place: Location, out: Location) -> Location | None:
    """Return `place` if it is a run, and otherwise the last finished run in it by name, or None if it has none.

    If `out` is in that folder too, only the runs before it count, so that an earlier night can be run again.
    """
    if any((place / name).exists() for name in (METRICS, RECIPE, "_graphops")):
        return place
    names = [name for name in _folders_in(place) if out.parent != place or name < out.name]
    return next((place / name for name in sorted(names, reverse=True) if (place / name / METRICS).exists()), None)


@retrying
def _folders_in(place: Location) -> list[str]:
    system, path = place.resolve()
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return [info.base_name for info in found if info.type == fs.FileType.Directory]
