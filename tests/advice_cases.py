"""Jobs that get a refusal or a warning, each with the settings that its message advises.

A situation writes its files to a folder, and returns its job. It is registered once for each way out that is advised.
"""

import numpy as np
import pandas as pd

from graphops_workflows import run
from support import day, random_tables, steady_shop, write, write_graph, write_tables

CASES = []
TINY = {"candidates": [{"dim": 8, "layers": 1}], "resources": {"executor": "inline"}}
EDGES, NODES = random_tables()
NODE_COUNT = len(NODES["id"])
EDGE_COUNT = len(EDGES["src"])
LINES = [f"{source},{target}" for source, target in zip(EDGES["src"], EDGES["dst"], strict=True)]
CHURN = {"for_each": "customers", "none": "orders", "within": "30d"}


def advises(*ways_out):
    def register(situation):
        CASES.extend((situation, settings) for settings in ways_out)
        return situation

    return register


def graph_job(folder, edges=None, nodes=None, graph=None, **job):
    """Return a job on a small labelled graph, with these columns and settings added."""
    files = write_graph(folder, EDGES | (edges or {}), NODES | (nodes or {}))
    return TINY | {"graph": files | (graph or {})} | job


def text_job(folder, lines, encoding="utf-8"):
    (folder / "edges.csv").write_text("\n".join(lines) + "\n", encoding)
    return TINY | {"graph": {"edges": str(folder / "edges.csv")}}


def with_first(values, first):
    return [first, *values[1:]]


def labels(*values):
    return {"label": np.resize(values, NODE_COUNT)}


# Text files


@advises({"graph.text.header": False})
def a_first_row_that_may_be_a_header(folder):
    return text_job(folder, ["ann,bob", *(f"user{line.replace(',', ',user')}" for line in LINES)])


@advises({"graph.columns.source": "ann", "graph.columns.target": "bob"})
def a_header_of_unknown_names(folder):
    job = a_first_row_that_may_be_a_header(folder)
    job["graph"]["text"] = {"header": True}
    return job


@advises({"graph.text.comment": "#"}, {"graph.text.comment": ""})
def hashtags_as_ids(folder):
    return text_job(folder, ["#one,two", "one,two", "#three,one", "two,three", "three,one"]) | {
        "metrics": ["communities"]
    }


@advises({"graph.text.encoding": "cp1252"})
def a_windows_encoding(folder):
    return text_job(folder, ["src,dst", *LINES, "Zoë,Renée"], "cp1252")


@advises({"graph.text.quote": ""})
def a_quote_as_a_character(folder):
    return text_job(folder, ["src,dst", *LINES, '"12 inch,7'])


@advises({"graph.text.skip": 1}, {"graph.text.skip": 0})
def a_first_row_of_counts(folder):
    return text_job(folder, [f"{NODE_COUNT} {EDGE_COUNT}", *(line.replace(",", " ") for line in LINES)])


@advises({"graph.text.delimiter": ";"})
def tuples_as_ids(folder):
    return text_job(folder, [f"(1, {line.replace(',', ');(1, ')})" for line in LINES])


@advises({"graph.text.decimal": ","}, {"graph.text.decimal": "."})
def a_comma_in_a_number(folder):
    prices = [f"{1 + number % 9},{100 + number}" for number in range(NODE_COUNT)]
    return graph_job(folder, nodes={"price": prices}, graph={"columns": {"features": ["price"]}})


@advises({"graph.text.date_format": "%d/%m/%Y"}, {"graph.text.date_format": "%m/%d/%Y"})
def days_that_may_be_months(folder):
    dates = [f"{1 + number % 12:02}/{1 + number % 7:02}/2025" for number in range(NODE_COUNT)]
    return graph_job(folder, nodes={"since": dates}, graph={"columns": {"features": ["since"]}})


@advises({"graph.text.null_id": "\\N"}, {"graph.text.null_id": ""})
def a_word_for_a_missing_id(folder):
    return text_job(folder, ["src,dst", *LINES, *(f"{source},\\N" for source in NODES["id"][:40])])


@advises({"graph.columns.weight": "column_3"}, {"graph.columns.weight": False})
def a_third_column_of_numbers(folder):
    return text_job(folder, [f"{line},{1 + number % 5}" for number, line in enumerate(LINES)])


@advises({"graph.columns.target": "column_3"}, {"graph.columns.target": "column_2"})
def triples(folder):
    relations = ("knows", "likes")
    return text_job(folder, [f"n{line.replace(',', f',{relations[at % 2]},n')}" for at, line in enumerate(LINES)])


# Edges and nodes


@advises({"graph.null_ids": "drop"})
def an_edge_without_an_end(folder):
    return graph_job(folder, {"src": with_first(EDGES["src"].tolist(), None)}, graph={"null_ids": "stop"})


@advises({"graph.self_loops": "drop"})
def a_self_loop(folder):
    return graph_job(folder, {"src": with_first(EDGES["src"], EDGES["dst"][0])}, graph={"self_loops": "stop"})


@advises({"graph.duplicate_edges": "sum"})
def a_repeated_edge(folder):
    repeated = {end: with_first(EDGES[end], EDGES[end][1]) for end in ("src", "dst")}
    return graph_job(folder, repeated, graph={"duplicate_edges": "stop"})


@advises({"graph.missing_nodes": "add"}, {"graph.missing_nodes": "drop"})
def an_unlisted_node(folder):
    return graph_job(folder, {"src": with_first(EDGES["src"], 7)}, graph={"missing_nodes": "stop"})


@advises({"graph.duplicate_nodes": "drop"}, {"graph.partitions": {"day": "2"}})
def two_snapshots_of_the_nodes(folder):
    job = graph_job(folder)
    for name in "12":
        write(folder / "snapshots" / f"day={name}" / "part.parquet", NODES)
    job["graph"]["nodes"] = str(folder / "snapshots")
    return job


@advises({"graph.bad_weights": "drop"}, {"graph.columns.weight": False})
def a_missing_weight(folder):
    return graph_job(folder, {"weight": with_first(np.ones(EDGE_COUNT), np.nan)})


@advises({"graph.columns.weight": False})
def only_weights_of_zero(folder):
    return graph_job(folder, {"weight": np.zeros(EDGE_COUNT)})


@advises({"graph.bad_features": "impute"}, {"graph.bad_features": "zero"})
def a_missing_vector(folder):
    return graph_job(folder, nodes={"features": with_first(NODES["features"], None)})


@advises({"graph.placeholder_ids": [-1]}, {"graph.placeholder_ids": []})
def a_placeholder_as_a_hub(folder):
    return graph_job(folder, {"dst": np.where(np.arange(EDGE_COUNT) % 2, EDGES["dst"], -1)})


@advises({"graph.columns.kinds": {"code": "ignore"}})
def a_column_of_rare_values(folder):
    codes = [f"code{number if number > 20 else 0}" for number in range(NODE_COUNT)]
    return graph_job(folder, nodes={"code": codes}, graph={"columns": {"features": "*"}})


@advises({"graph.columns.features": ["age"]})
def a_candidate_without_its_features(folder):
    nodes = {"id": NODES["id"], "label": NODES["label"], "age": np.arange(NODE_COUNT) % 50}
    return TINY | {"graph": write_graph(folder, EDGES, nodes), "candidates": [{"features": "contextual"}]}


@advises({"graph.columns.source": "one", "graph.columns.target": "other"})
def dates_as_ends(folder):
    edges = {"from": day(np.arange(EDGE_COUNT)), "to": day(np.arange(EDGE_COUNT) + 1)}
    return TINY | {"graph": write_graph(folder, edges | {"one": EDGES["src"], "other": EDGES["dst"]})}


# Types and times


@advises({"graph.columns.type": "kind"})
def a_typed_candidate_without_types(folder):
    candidates = [{"dim": 8, "layers": 1, "apart": ["types"]}]
    return graph_job(folder, {"kind": np.resize(["buys", "sees"], EDGE_COUNT)}, candidates=candidates)


@advises({"graph.columns.source_type": False, "graph.columns.target_type": False})
def an_id_with_two_types(folder):
    types = {"src_type": ["user"] * EDGE_COUNT, "dst_type": ["device"] * EDGE_COUNT}
    return TINY | {"graph": write_graph(folder, EDGES | types)}


@advises({"graph.columns.type": False, "graph.columns.edge_features": ["kind", "size"]})
def types_beside_edge_features(folder):
    edges = {"kind": np.resize(["buys", "sees"], EDGE_COUNT), "size": np.arange(EDGE_COUNT) % 9}
    return graph_job(folder, edges, graph={"columns": {"type": "kind", "edge_features": ["size"]}})


@advises({"graph.id_spaces.nodes": "buyer"})
def edge_features_between_two_spaces(folder):
    graph = {"columns": {"edge_features": ["size"]}, "id_spaces": {"source": "buyer", "target": "seller"}}
    return graph_job(folder, {"size": np.arange(EDGE_COUNT) % 9}, graph=graph)


@advises({"graph.columns.time": "at"})
def a_date_without_times(folder):
    return graph_job(folder, {"at": day(np.arange(EDGE_COUNT))}, graph={"as_of": "2025-09-01"})


@advises({"graph.as_of": "2025-09-01"})
def timed_edges_and_untimed_labels(folder):
    return graph_job(folder, {"at": day(np.arange(EDGE_COUNT))}, graph={"columns": {"time": "at"}}, predict=True)


# Labels and predictions


@advises({"graph.unlabelled": -1}, {"graph.label_kind": "classes"})
def minus_one_as_a_label(folder):
    return graph_job(folder, nodes=labels(-1, 0, 1))


@advises({"graph.label_kind": "multilabel"}, {"graph.label_kind": "real"})
def pairs_of_whole_numbers_as_labels(folder):
    return graph_job(folder, nodes={"label": [[2 + number % 3, 5 + number % 4] for number in range(NODE_COUNT)]})


@advises({"graph.columns.label": "group"}, {"graph.columns.label": False})
def a_class_for_each_node(folder):
    return graph_job(folder, nodes={"label": [f"name {each}" for each in NODES["id"]], "group": NODES["label"]})


@advises({"graph.columns.label": "group"})
def predictions_without_labels(folder):
    nodes = {"id": NODES["id"], "group": NODES["label"]}
    return TINY | {"graph": write_graph(folder, EDGES, nodes), "predict": True}


@advises({"predict.refit": True})
def a_recipe_of_other_labels(folder):
    run(graph_job(folder / "first", predict=True), out=folder / "saved")
    job = graph_job(folder, nodes={"label": np.linspace(0, 1, NODE_COUNT)}, graph={"label_kind": "real"}, predict=True)
    return job | {"recipe": str(folder / "saved" / "recipe")}


@advises({"graph.columns.split": "part"})
def vectors_that_saw_a_split(folder):
    vectors = write(folder / "vectors.parquet", {"id": NODES["id"], "embedding": NODES["features"]})
    candidates = [{"name": "outside", "embeddings": str(vectors), "trained_on": {"labels": ["train"]}}]
    return graph_job(folder, nodes={"part": np.resize(["train", "test"], NODE_COUNT)}, candidates=candidates)


# Lists and pairs


@advises({"graph.directed": False})
def retrieval_on_a_directed_graph(folder):
    return graph_job(folder, graph={"directed": True}, metrics=["retrieval"])


@advises({"neighbours.to": "device"})
def listed_ids_without_their_type(folder):
    types = {"src_type": ["user"] * EDGE_COUNT, "dst_type": ["device"] * EDGE_COUNT}
    among = write(folder / "among.parquet", {"id": np.unique(EDGES["dst"])})
    return TINY | {"graph": write_graph(folder, EDGES | types), "neighbours": {"k": 3, "among": str(among)}}


@advises({"graph.columns.time": "time"})
def timed_pairs_and_untimed_edges(folder):
    times = {"time": day(np.arange(EDGE_COUNT))}
    pairs = write(folder / "pairs.parquet", EDGES | {"dst": EDGES["dst"][::-1]} | times)
    return graph_job(folder, times, pairs=str(pairs))


# Resources


@advises({"resources.actors": 1})
def more_actors_than_the_machine_holds(folder):
    return graph_job(folder, resources={"executor": "inline", "actors": 4000})


@advises({"predict.rows": 2000}, {"resources.memory": "4GiB"})
def a_sample_that_outgrows_the_memory(folder):
    tables = steady_shop(150)
    tables["customers"]["profile"] = list(np.random.default_rng(0).normal(size=(150, 600)))
    graph = {"tables": str(write_tables(folder / "shop", tables))}
    return {"graph": graph, "question": CHURN, "resources": {"executor": "inline", "memory": "600MiB"}}


# Label tables


def label_table_job(folder, columns, dates=(120, 180, 240)):
    tables = steady_shop(150)
    questions = pd.DataFrame([(number, day(date)) for date in dates for number in range(150)], columns=["id", "time"])
    questions["label"] = questions.id.isin(tables["orders"].customer_id.value_counts().index[:60])
    questions.assign(**columns).to_parquet(folder / "labels.parquet")
    graph = {"tables": str(write_tables(folder / "shop", tables))}
    graph["labels"] = {"path": str(folder / "labels.parquet"), "of": "customers", "time": "time"}
    return {"graph": graph, "resources": {"executor": "inline"}}


@advises({"graph.labels.kinds.hint": "number"}, {"graph.labels.kinds.hint": "ignore"})
def an_unchecked_column_beside_the_labels(folder):
    return label_table_job(folder, {"hint": lambda rows: rows.label + np.arange(len(rows)) % 7 / 4})


@advises({"graph.labels.known": "settled"})
def labels_up_to_the_end_of_the_data(folder):
    job = label_table_job(folder, {"settled": lambda rows: rows.time + pd.Timedelta(days=1)}, dates=(200, 280, 358))
    job["graph"]["labels"]["kinds"] = {"settled": "ignore"}
    return job
