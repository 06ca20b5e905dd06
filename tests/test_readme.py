"""The commands and snippets of the README and of the pages for users, as they are written."""

import re
import shlex
import subprocess

import pandas as pd
import pytest

from graphops_workflows.cli import main
from servers import private_environment
from support import ROOT, read_results


def snippets(page, language):
    return re.findall(f"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def readme_commands(program):
    lines = (shlex.split(line, comments=True) for line in "".join(snippets("README.md", "sh")).splitlines())
    return [words for words in lines if words[0] == program]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for name in ("examples", "workflows"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.servers
def test_the_first_command(clone):
    first, second = readme_commands("./bootstrap")
    assert shlex.join(second) in (ROOT / ".ci/run").read_text().splitlines()
    with private_environment() as environment:
        subprocess.run(first[1:], env=environment, check=True, timeout=600)
    results = read_results(clone / "out")
    assert results["job"]["resources"]["executor"] == "ray" and results["ranking"]["held_back"]["beats_noise"]


def test_the_other_examples_need_no_checkout(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _, *arguments in readme_commands("graphops"):
        assert main(arguments) == 0
    assert len(pd.read_parquet("first/predictions")) == 3000 and len(list(tmp_path.glob("history/*.parquet"))) == 1
    assert read_results(tmp_path / "churn")["outputs"]["predictions"]["beats_baseline"]
    exec("".join(snippets("README.md", "python")), {})
    printed, logged = capsys.readouterr()
    assert "neighbour: " in printed and "no clear lead" not in printed and "warning" not in logged
    assert "scores worse" not in printed
    assert snippets("README.md", "text")[0].splitlines()[0] in printed


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(snippets("docs/tutorial.md", "sh") + snippets("docs/questions.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        assert (program, main(arguments)) == ("graphops", 0), line
    answered, customers = pd.read_parquet("second/predictions"), pd.read_parquet("shop/customers")
    assert set(answered.id) == set(customers.id)
    assert len(list(tmp_path.glob("history/*.parquet"))) == 2


def test_the_python_snippets(clone, capsys):
    exec("".join(snippet for page in ("docs/python.md", "docs/outputs.md") for snippet in snippets(page, "python")), {})
    assert "Use " in capsys.readouterr().out


def test_purchases_become_recommendations(clone):
    rows = [
        (user, (user * 7 + step) % 60, pd.Timestamp(2026, 1, 1 + step)) for user in range(200) for step in range(10)
    ]
    bought = pd.DataFrame(rows, columns=["user", "item", "bought_at"])
    bought.to_parquet("purchases.parquet")
    (clone / "job.yaml").write_text(snippets("docs/retrieval.md", "yaml")[0])
    assert main(["run", "job.yaml"]) == 0
    lists = pd.read_parquet("out/neighbours")
    assert len(lists) == 200 * 20 and lists.merge(bought, left_on=["id", "neighbour"], right_on=["user", "item"]).empty
