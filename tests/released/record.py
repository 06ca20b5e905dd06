"""Records what the importable graphops offers and stores. Run it once for each release, from `tests`:

PYTHONPATH=.. python -m released.record released/NAME
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.growing import GrowingGraph
from graphops_workflows import load, rank, run
from graphops_workflows.check import check
from graphops_workflows.cli import main
from released import jobs, surface
from support import saved, write_graph

KEPT_COLUMNS = 16
KEPT_ROWS = 60
GROWING = GrowingGraph(first_nodes=2000, homophily=0.4, labelled_share=0.3)
NARROW = {"edges": "narrow/edges.parquet", "nodes": "narrow/nodes.parquet"}


def fingerprint(vectors):
    """Wide vectors are kept as a fixed projection, which any changed entry moves."""
    vectors, width = vectors[:KEPT_ROWS], vectors.shape[1]
    if width <= KEPT_COLUMNS:
        return vectors
    return (vectors @ np.cos(np.outer(np.arange(1, width + 1), np.arange(1, KEPT_COLUMNS + 1)))).astype(np.float32)


def ranked_in_memory():
    """The columns and types of all that `rank` returns."""
    ranked = rank(*map(pq.read_table, jobs.GRAPH.values()), **jobs.WITH_RECIPE | {"graph": {}})
    tables = {name: getattr(ranked, name) for name in ("table", "predictions", "neighbours")}
    tables["vectors"] = ranked.vectors()
    return {name: {field.name: str(field.type) for field in table.schema} for name, table in tables.items()}


def night_from_recipe(out):
    """On a graph that has lost some edges, and whose features have moved."""
    edges, nodes = (pq.read_table(path) for path in jobs.GRAPH.values())
    shifted = list(1 + 2 * np.stack(nodes["features"].to_numpy()))
    later = write_graph(Path("later"), edges[50:], {"id": nodes["id"], "label": nodes["label"], "features": shifted})
    results = run("run/recipe.yaml", out=out, **later)
    return results, fingerprint(saved(out, "fitted-1")[1])


def answers_of_saved_model(out):
    """A night without labels, and one new node."""
    run("model/recipe.yaml", out=out, **NARROW, overrides={"graph.columns.label": False})
    nodes = pq.read_table(NARROW["nodes"])
    edges = {"src": [-1] * 3, "dst": nodes["id"][:3], "weight": [1.0] * 3}
    new = {"id": [-1], "features": nodes["features"][:1]}
    tables = [pq.read_table(f"{out}/predictions").sort_by("id"), load("model").predict(edges, new)]
    return np.vstack([np.stack(table["probabilities"].to_numpy()) for table in tables])


def answers_on_tables(out):
    """The saved model of the shop, for all its questions."""
    moved = {f"graph.tables.{name}.path": f"shop/{name}" for name in ("customers", "products", "orders")}
    results = run(
        "tables/recipe.yaml", out=out, date="2026-01-03", overrides=moved | {"graph.labels.path": "shop/churn"}
    )
    table = pq.read_table(f"{out}/predictions").sort_by([("time", "ascending"), ("id", "ascending")])
    answered = table.filter(pc.invert(table["fallback"]))
    return results, np.stack(answered["probabilities"].to_numpy())


def record_nights(job, out):
    for day in (1, 2):
        shutil.rmtree(out, ignore_errors=True)
        run(job, out=out, date=f"2026-01-0{day}")
        check(out, f"{out}-history")


def answers_to_the_question():
    """The probabilities that the saved model gives the shop's customers."""
    table = load("question").predict(tables="shop").sort_by("id")
    return np.stack(table["probabilities"].to_numpy())


def lists_of_saved_model(out):
    """The items that the saved model lists, by customer and then by rank."""
    assert main(["apply", "list", "--tables", "shop", "--out", out]) == 0
    return pq.read_table(f"{out}/neighbours").sort_by([("id", "ascending"), ("rank", "ascending")])["neighbour"]


def record():
    offered = {"public": surface.public_names(), "commands": surface.commands(), "job_keys": surface.job_keys()}
    Path("surface.json").write_text(json.dumps(offered, indent=1) + "\n")
    record_nights(jobs.DEEP | {"graph": GROWING.write(0, Path("graph"))}, "deep")
    main(["generate", "--shop", "120", "--out", "shop"])
    shutil.rmtree("shop/churn")
    Path("shop/job.yaml").unlink()
    record_nights(jobs.QUESTION, "question")
    np.save("from_question.npy", answers_to_the_question())
    record_nights(jobs.LIST, "list")
    np.save("from_list.npy", lists_of_saved_model("next").to_numpy())
    shutil.rmtree("next")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="graphops-") as work:  # a run stores its inputs' paths
        os.chdir(work)
        record()
        shutil.copytree(work, target)
