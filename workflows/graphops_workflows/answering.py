"""The whole job, for timed questions: ask, describe, fit and answer."""

from dataclasses import replace

from graphops.io.location import Location
from graphops.runtime.units import TASK_BYTES
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.progress import log
from graphops_workflows.results.answers import answer_findings
from graphops_workflows.results.document import AboutQuestions
from graphops_workflows.results.output import Outcome
from graphops_workflows.stages.lists import answer_with_lists
from graphops_workflows.stages.question_recipe import question_command, stage_question_recipe
from graphops_workflows.stages.questions import answer_questions, ask_questions, describe_questions, fit_model

_DOUBTED = (
    "the rows after the model's last question suggest that {} changed later, which would flatter its score. "
    "Ask at the end of the data, or set the kind of such a column to ignore"
)


def answer(executor: Executor, job: QuestionJob, scratch: Location, staging: Location) -> Outcome:
    executor.backend.size_actors(max(job.job.resources.memory // 2, TASK_BYTES))
    with executor.stage("questions"):
        context, profiles, warnings, history = executor.run(ask_questions(job, scratch))
    for warning in warnings:
        log.warning("warning: %s", warning)
    if context.questions.target is None:
        with executor.stage("lists"):
            answered = executor.run(answer_with_lists(job, context, staging))
    else:
        with executor.stage("tables"):
            described = executor.run(describe_questions(job, context))
        with executor.stage("fit"):
            fitted = executor.run(fit_model(job, context, described))
        with executor.stage("answer"):
            answered = executor.run(answer_questions(job, context, described, fitted, staging))
    if not job.model:
        model = answered.model
        left_out = job.why_dropped | dict(model.left_out)
        model = replace(
            model,
            tables=model.tables | history,
            left_out=left_out,
            dropped_links=job.dropped_links,
            active_ignores_where=True,
        )
        answered = replace(answered, model=model)
    with executor.stage("save"):
        recipe = executor.run(stage_question_recipe(job, context.tables.joins, answered, staging))

    questions, model = context.questions, answered.model
    if model.doubted:
        warnings = [*warnings, _DOUBTED.format(", ".join(model.doubted))]
        log.warning("warning: %s", warnings[-1])
    found = answer_findings(
        questions,
        answered.counts,
        model,
        answered.assessment,
        answered.sources,
        zone=context.tables.dataset.zone,
        is_saved=bool(job.model),
        score_with_left_out=answered.score_with_left_out,
    )
    found["graph"]["warnings"] = [*warnings, *(f"{name} is left out: {why}" for name, why in model.left_out.items())]
    found["question"] = AboutQuestions(
        sentence=questions.sentence,
        of=context.of,
        until=questions.until,
        is_dated=questions.is_dated,
        left_out={**questions.left_out, **model.left_out},
        blocks=dict.fromkeys(model.blocks, True) | dict.fromkeys(answered.unused, False),
    )
    found["layout"] = f"in {context.tables.joins.shards:,} shards of rows"
    found["schema"], found["tables"], found["recipe"] = job.linked.schema(), profiles, question_command(job)
    for name in profiles.keys() & found["schema"].keys():  # The rows of a large text file were only estimated.
        found["schema"][name]["rows"] = profiles[name]["stored"]
    return Outcome(found, answered.parts, recipe)
