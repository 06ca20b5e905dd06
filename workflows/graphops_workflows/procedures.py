"""The steps of each kind of job. `prepare` decides a job's kind, and later code looks up its steps here."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

from graphops.io.location import Location
from graphops_workflows.answering import answer
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.questions import ListJob, QuestionJob
from graphops_workflows.pipeline import run_pipeline
from graphops_workflows.results.output import Outcome, OutputFolder
from graphops_workflows.stages.list_task import ListTask
from graphops_workflows.stages.needs import Needs, least_needs, question_needs
from graphops_workflows.stages.preview import describe_graph, describe_questions
from graphops_workflows.stages.value_task import ValueTask


class Procedure(NamedTuple):
    """The functions that size, describe and run one kind of job."""

    least_needs: Callable[[Any], Needs]
    # Yields the lines of `plan`, and returns its needs.
    describe: Callable[[Any, OutputFolder], Generator[str, None, Needs]]
    run: Callable[[Executor, Any, Location, Location], Outcome]  # takes the scratch and staging folders last


_PROCEDURES: dict[type[Prepared], Procedure] = {
    ResolvedJob: Procedure(least_needs, describe_graph, run_pipeline),
    QuestionJob: Procedure(question_needs, describe_questions, partial(answer, ValueTask.of)),
    ListJob: Procedure(question_needs, describe_questions, partial(answer, ListTask.of)),
}


def procedure_for(prepared: Prepared) -> Procedure:
    return _PROCEDURES[type(prepared)]
