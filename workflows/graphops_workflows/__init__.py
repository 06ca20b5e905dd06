"""The Python functions that run whole jobs, on Ray or in one process."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphops.model.new_nodes import Model
    from graphops_workflows.explaining import Explanation
    from graphops_workflows.notebook import Ranked, TableModel

__all__ = ["ask", "explain", "load", "rank", "run", "update"]


def run(
    job: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    edges: str | os.PathLike[str] | None = None,
    nodes: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    date: str | None = None,
) -> dict[str, Any]:
    """Run or resume a job. If the program has called `ray.init`, the job uses that Ray and leaves it running.

    Args:
        job: A job file, or its keys.
        edges: The edge table, which replaces `graph.edges`.
        nodes: The node table, which replaces `graph.nodes`.
        out: The output folder, which replaces the job's.
        overrides: Keys of the job to change, such as `{"resources.shards": 8}`.
        date: Fills `{date}` in the job's paths.

    Returns:
        The content of `metrics.json`.

    Raises:
        InputError: For a bad job or input.
        RunError: If the run could not finish.

    Examples:
        >>> run({"candidates": ["paper"]}, edges="data/edges", out="second")["results"][0]["candidate"]
        'paper'
    """
    # Imported here because partition workers import this package too, and should not wait for torch.
    from graphops_workflows.lifecycle import load_and_run

    return dict(load_and_run(job, edges=edges, nodes=nodes, out=out, overrides=overrides, date=date)[1])


def update(
    previous: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    job: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    edges: str | os.PathLike[str] | None = None,
    nodes: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    date: str | None = None,
) -> dict[str, Any]:
    """Add the files that are new since an earlier run to its vectors and predictions, or else recompute them all.

    Args:
        previous: The earlier run's output folder, or a folder of runs, which stands for the last one by name.
        out: The new output folder.
        job: The job that the runs come from. It runs in full if there is no earlier run of it.
        edges: The edge table, with its old files too. It replaces `graph.edges`.
        nodes: The node table, which replaces `graph.nodes`.
        overrides: Keys of the job to change, as for `run`.
        date: Fills `{date}` in the job's paths.

    Returns:
        The content of `metrics.json`, whose section `update` says what was done and why.

    Examples:
        >>> update("first", out="next")["update"]["reason"]
        'there is no new file'
    """
    from graphops_workflows.updating import night

    flags: dict[str, Any] = {"edges": edges, "nodes": nodes, "overrides": overrides, "date": date}
    return dict(night.update(previous, out=out, job=job, **flags)[1])


def rank(
    edges: Any = None, nodes: Any = None, *, tables: Mapping[str, Any] | None = None, labels: Any = None, **job: Any
) -> "Ranked":
    """Run a job on data in memory, and return its results without leaving any file behind.

    Args:
        edges: The edge table, as anything that `graphops.read_graph` takes.
        nodes: The node table, in the same forms.
        tables: Frames by name, in place of the paths in `graph.tables`.
        labels: A frame, in place of the path in `graph.labels`.
        **job: The job's keys, such as `predict=True` or `graph={"directed": True}`.

    Returns:
        The scores, the outputs and the model.

    Examples:
        >>> rank(pd.read_parquet("data/edges"), candidates=["paper"]).vectors().column_names
        ['id', 'embedding']
    """
    from graphops_workflows.notebook import rank_graph

    return rank_graph(edges, nodes, job, {} if tables is None else tables, labels)


def ask(tables: Any, for_each: str, **question: Any) -> "Ranked":
    """Answer a predictive question about linked tables, without leaving any file behind.

    Args:
        tables: A folder, a SQLite or DuckDB file or a PostgreSQL URL, or names with their frames or paths.
        for_each: The table of the entities, or a column that names them, such as "orders.customer_id".
        **question: One target, such as `none="orders"`, its `within`, and any other key of a job's `question`.
            The job's own keys go here too: `graph={...}` overrides what is found.

    Returns:
        What `rank` returns, with `predictions` or `neighbours`, and the `backtest`.

    Examples:
        >>> ask("shop", for_each="customers", count="orders", within="4w").predictions.column_names[:5]
        ['id', 'time', 'prediction', 'low', 'high']
    """
    from graphops.tasks.question import Question
    from graphops_workflows.notebook import rank_graph

    own = {name: value for name, value in question.items() if name in Question.__dataclass_fields__}
    job = {name: value for name, value in question.items() if name not in own}
    return rank_graph(None, None, job | {"question": {"for_each": for_each, **own}}, tables, None)


def explain(run: str | os.PathLike[str], id: Any) -> "Explanation":
    """Explain one prediction in sentences, with the rows or the neighbours behind its reasons.

    Args:
        run: A run's output folder. The rows are read from that run's inputs.
        id: The id of an entity or a node, as in `predictions/`.

    Returns:
        The `text`, the `prediction`, and the `rows` behind each reason.

    Examples:
        >>> explain("first", 12).prediction["id"]
        12
    """
    from graphops_workflows.explaining import explain_prediction

    return explain_prediction(os.fspath(run), id)


def load(folder: str | os.PathLike[str]) -> "Model | TableModel":
    """Open a saved model.

    Args:
        folder: A run's output folder, or one that `model.save` wrote.

    Returns:
        A model that answers for new nodes, or for later questions about tables.

    Examples:
        >>> load("first").transform(pd.DataFrame({"src": [9001], "dst": [12]}))["id"].to_pylist()
        [9001]
    """
    from graphops_workflows.notebook import load_model

    return load_model(folder)
