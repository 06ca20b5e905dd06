"""Every key that a message names is a key of the job file, and following the advice ends the complaint."""

import ast
import re
from typing import get_args, get_origin

import pytest
from advice_cases import CASES

from graphops import InputError
from graphops_workflows import run
from graphops_workflows.job.config import Job
from graphops_workflows.jobfile import _fields
from support import ROOT

SECTIONS = "|".join(name for name, annotation in _fields(Job).items() if _fields(annotation))
DOTTED_KEY = re.compile(rf"(?<![\w./-])(?:{SECTIONS})(?:\.(?!parquet)[a-z_]+|\.NAME)+")


def messages(path):
    """Yield each string that has a space and is no docstring. NAME stands for what an f-string fills in."""
    tree = ast.parse(path.read_text())
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped |= set(map(id, node.values))
            yield "".join(part.value if isinstance(part, ast.Constant) else "NAME" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in skipped:
            yield node.value * (" " in node.value)


def exists(key):
    annotation = Job
    for part in key.split("."):
        fields = _fields(annotation)
        if get_origin(annotation) is dict:  # Its keys are the user's own names.
            annotation = get_args(annotation)[1]
        elif part != "NAME" and fields:
            if part not in fields:
                return False
            annotation = fields[part]
    return True


def test_every_advised_key_exists():
    paths = [*ROOT.glob("graphops/**/*.py"), *ROOT.glob("workflows/**/*.py")]
    advised = {(key, path.name) for path in paths for text in messages(path) for key in DOTTED_KEY.findall(text)}
    assert len(advised) > 100 and not exists("graph.columns.lable")
    assert [each for each in sorted(advised) if not exists(each[0])] == []


def complaints(results):
    statements = [output.get("statement", "") for output in results["outputs"].values()]
    return [*results["notes"], *results["graph"]["warnings"], *statements]


@pytest.mark.parametrize(
    ("situation", "settings"), CASES, ids=lambda each: getattr(each, "__name__", None) or str(each)
)
def test_following_the_advice_ends_the_complaint(situation, settings, tmp_path):
    job = situation(tmp_path)
    try:
        said = complaints(run(job, out=tmp_path / "first"))
    except InputError as refusal:
        said = [str(refusal)]
    advising = {each for each in said if any(key in each for key in settings)}
    assert advising, said
    assert advising.isdisjoint(complaints(run(job, out=tmp_path / "second", overrides=settings)))
