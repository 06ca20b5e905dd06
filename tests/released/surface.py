"""What a release offers, as JSON values: its names, signatures, commands and job keys."""

import argparse
import dataclasses
import inspect
from importlib import import_module
from typing import get_args

from pydantic import BaseModel

# docs/compatibility.md lists these.
PUBLIC = {
    "graphops": None,
    "graphops.nn": None,
    "graphops.errors": ["GraphopsError", "InputError", "RunError"],
    "graphops.spec": [
        "Candidate",
        "Classification",
        "Communities",
        "EmbeddingColumns",
        "LinkPrediction",
        "Reconstruction",
        "Recoverability",
        "Sparsify",
        "TrainedOn",
        "Training",
    ],
    "graphops.io.settings": ["Columns", "GraphSource", "IdSpaces", "TextFormat"],
    "graphops.io.location": ["Location"],
    "graphops.graph": ["Shard"],
    "graphops.metrics.recoverability": ["Score"],
    "graphops.synthetic": ["BlockModel"],
    "graphops_workflows": None,
    "graphops_workflows.check": ["Thresholds", "Verdict", "check"],
    "graphops_workflows.cli": ["main"],
    "graphops_workflows.generate": ["generate"],
    "graphops_workflows.jobfile": ["load_job"],
    "graphops_workflows.notebook": ["Ranked"],
    "graphops.embedding.aggregators": None,
    "graphops.blocks": None,
    "graphops.metrics": None,
    "graphops.scoring.estimate": ["Measured"],
}


def parameters(function):
    return [
        {"name": found.name, "kind": found.kind.name, "default": None if found.default is found.empty else shown}
        for found in inspect.signature(function).parameters.values()
        for shown in [repr(found.default)]
    ]


def describe(value):
    if not callable(value):
        return {"parameters": []}
    if not inspect.isclass(value):
        return {"parameters": parameters(value)}
    ours = [base for base in value.__mro__ if base.__module__.startswith("graphops")]
    members = {name: getattr(value, name) for base in ours for name in vars(base) if not name.startswith("_")}
    return {
        "parameters": [] if issubclass(value, Exception) else parameters(value),
        "bases": [base.__name__ for base in value.__mro__[1:] if issubclass(value, Exception)],
        "members": {name: parameters(found) if inspect.isfunction(found) else [] for name, found in members.items()},
    }


def public_names():
    described = {}
    for module_name, names in PUBLIC.items():
        module = import_module(module_name)
        for name in names or module.__all__:
            described[f"{module_name}:{name}"] = describe(getattr(module, name))
    return described


def commands():
    from graphops_workflows.cli import _parser

    (subparsers,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        command: {
            (action.option_strings or [action.dest])[-1]: [action.required, action.nargs, repr(action.default)]
            for action in parser._actions
        }
        for command, parser in subparsers.choices.items()
    }


def job_keys():
    """Each dotted key with its default."""
    from graphops_workflows.jobfile import Job

    def defaults(kind):
        if inspect.isclass(kind) and issubclass(kind, BaseModel):
            return {name: (field.annotation, field.default) for name, field in kind.model_fields.items()}
        if dataclasses.is_dataclass(kind):
            return {field.name: (field.type, field.default) for field in dataclasses.fields(kind)}
        return {name: found for argument in get_args(kind) for name, found in defaults(argument).items()}

    def walk(kind, path):
        for name, (annotation, default) in defaults(kind).items():
            yield from walk(annotation, f"{path}{name}.")
            if not dataclasses.is_dataclass(default) and not isinstance(default, BaseModel):  # no mere section
                yield f"{path}{name}", "required" if default is dataclasses.MISSING else repr(default)

    return dict(walk(Job, ""))
