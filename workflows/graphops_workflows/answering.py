"""Runs a job of timed questions from start to finish.

A timed question is one example: an entity at a cutoff time. The stages make the questions and their labels, compute
their features, fit or load the models, write the predictions, and save the model as a recipe for later runs.

If the job names a recipe, `job.kept` is that recipe as it was loaded. `job.model` is the description of its predictor,
and is None if there is no recipe or the job fits a new predictor.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphops.blocks import BlockContext
from graphops.blocks.paths import building_only
from graphops.io.location import Location
from graphops.predict.pipeline import SavedModels, score_and_write, train
from graphops.runtime.units import TASK_BYTES, Plan
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.progress import log
from graphops_workflows.results.answers import answer_findings
from graphops_workflows.results.document import AboutQuestions
from graphops_workflows.results.output import Outcome
from graphops_workflows.stages.question_recipe import question_command, stage_question_recipe
from graphops_workflows.stages.questions import ask_questions
from graphops_workflows.stages.timed_task import TimedTask

# Earlier releases trained on columns that they suspected of being overwritten after the cutoffs, and listed them as
# `doubted` in the saved model. Such a model still gets this warning. Asking at the end of the data leaves no later rows
# that could have changed a column, and the kind `ignore` keeps a column out of the features.
_SUSPECTED_LEAK_WARNING = (
    "the rows after the model's last question suggest that {} changed later, which would flatter its score. "
    "Ask at the end of the data, or set the kind of such a column to ignore"
)


def answer(
    make_task: Callable[[Any, BlockContext], Plan[TimedTask[Any]]],
    executor: Executor,
    job: QuestionJob,
    scratch: Location,
    staging: Location,
) -> Outcome:
    """Answer a job's questions, and save the model. `make_task` turns the questions into a task of the pipeline.

    Intermediate files go to `scratch`. The outputs are written to `staging`, from which the caller publishes them.
    """
    executor.backend.size_actors(max(job.job.resources.memory // 2, TASK_BYTES))
    saved = SavedModels(job.kept, job.model.left_out) if job.kept and job.model else None
    with executor.stage("questions"):
        context, profiles, warnings, history = executor.run(ask_questions(job, scratch))
    for warning in warnings:
        log.warning("warning: %s", warning)
    with executor.stage("tables"):
        task = executor.run(make_task(job, context))
    with executor.stage("fit"):
        trained = executor.run(train(task, saved))
    with executor.stage("answer"):
        scores, answered = executor.run(score_and_write(trained, task.write(trained, staging)))
    if not (model := job.model):
        model = task.model_to_save(trained)
        model = replace(
            model,
            tables=model.tables | history,
            blocks=building_only(model.blocks, answered.sources_read),
            left_out=job.why_dropped | dict(trained.left_out),
            task_kind=job.task.kind,
            dropped_links=job.dropped_links,
            # These two flags are true of every new model. Only the models of earlier releases lack them.
            has_distinct_groups=True,
            active_ignores_where=True,
        )
    model = replace(model, reasons=answered.reasons)
    with executor.stage("save"):
        recipe = executor.run(
            stage_question_recipe(job, task.joins, model, trained.models, answered.past_labels, staging)
        )

    questions = context.questions
    if model.doubted:
        warnings = [*warnings, _SUSPECTED_LEAK_WARNING.format(", ".join(model.doubted))]
        log.warning("warning: %s", warnings[-1])
    findings = answer_findings(
        questions,
        task.counts,
        model,
        answered.summary | scores.info,
        answered.sources,
        zone=context.tables.dataset.zone,
        is_saved=bool(job.model),
        score_with_left_out=trained.score_with_left_out,
    )
    findings["graph"]["warnings"] = [
        *warnings,
        *(f"{name} was dropped to prevent leakage: {why}" for name, why in model.left_out.items()),
    ]
    findings["question"] = AboutQuestions(
        sentence=questions.sentence,
        of=context.of,
        until=questions.until,
        is_dated=questions.is_dated,
        left_out={**questions.left_out, **model.left_out},
        blocks=dict.fromkeys(model.blocks, True) | dict.fromkeys(task.blocks.unused, False),
    )
    findings["layout"] = f"in {task.joins.shards:,} shards of rows"
    findings["schema"] = job.linked.schema()
    findings["tables"] = profiles
    findings["recipe"] = question_command(job)
    for name in profiles.keys() & findings["schema"].keys():  # The rows of a large text file were only estimated.
        findings["schema"][name]["rows"] = profiles[name]["stored"]
    return Outcome(findings, answered.parts, recipe)
