"""Writing the recipe of a job of timed questions: its saved model, and the job that applies it.

A timed question is an entity at a cutoff time. The recipe lets `graphops apply` predict at later cutoffs without
fitting again.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graphops.io.location import Location
from graphops.model.questions import QuestionModel
from graphops.outputs.parts import is_staged
from graphops.outputs.saved_arrays import StagedArrays, write_arrays
from graphops.predict.pipeline import FoldModels
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.manifest import MANIFEST, write_manifest
from graphops.runtime.recipe import ARRAYS, RECIPE, RECIPE_FOLDER
from graphops.runtime.units import Plan
from graphops.tables.joins import Joins
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.stages.job_files import portable_settings, stage_found_job, write_job

_HEADER = "# Answers later questions with the saved model. Keep it beside the folder `recipe`.\n"


def question_command(job: QuestionJob) -> str:
    """Return the command that applies this job's model, with placeholders for the next questions."""
    later = "--at DATE" if job.job.question else "--labels QUESTIONS"
    return f"graphops apply {shlex.quote(str(Location.of(job.job.out)))} {later} --out NEXT"


def stage_question_recipe(
    job: QuestionJob,
    joins: Joins,
    model: QuestionModel,
    models: FoldModels,
    past_labels: Sequence[Location],
    staging: Location,
) -> Plan[dict[str, Location]]:
    """Write the recipe's job, manifest and arrays, and return all its staged files by their paths in the output."""
    (packed,) = yield from joins.run([partial(_pack, models, staging)], intact=partial(is_staged, staging=staging))
    answers = {f"answers-{number:05}.pq": part for number, part in enumerate(past_labels)}
    contents = replace(model, answers=list(answers)).describe()
    manifest = write_manifest(staging, packed.info["checksum"], packed.info["arrays"], **contents)
    files = {ARRAYS: staging / packed.info["name"], MANIFEST: manifest} | answers

    settings = portable_settings(job, leave_out=("candidates", "metrics", "save"))
    settings["recipe"] = RECIPE_FOLDER
    if "{date}" not in str(settings.get("question", {}).get("at", "{date}")):  # A fixed cutoff would go stale.
        del settings["question"]["at"]
    if isinstance(settings.get("predict"), dict):
        settings["predict"] = {key: value for key, value in settings["predict"].items() if key != "refit"} or True
    recipe = {RECIPE: write_job(settings, _HEADER, staging / RECIPE)}
    found = stage_found_job(job, job.linked.kinds(), staging)
    return {f"{RECIPE_FOLDER}/{name}": file for name, file in files.items()} | recipe | found


def _pack(models: FoldModels, staging: Location, writer: BundleWriter) -> StagedArrays:
    return write_arrays(writer, models.to_save(), staging)
