"""Free text."""

import re
import shutil
import uuid
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from graphops import InputError, read_graph
from graphops.hashing import node_keys
from graphops.io import text_model
from graphops.io.prose import MOST_CHARACTERS, hashed_counts
from graphops_workflows import ask, load, rank, run
from graphops_workflows.cli import main
from support import day, steady_shop, write_tables

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILLER = [
    "the",
    "a",
    "we",
    "it",
    "our",
    "this",
    "that",
    "order",
    "week",
    "again",
    "after",
    "with",
    "very",
    "please",
    "today",
    "about",
    "from",
    "was",
    "and",
    "item",
]
TOPICS = [["refund", "broken", "cancelling", "terrible"], ["thanks", "lovely", "recommending", "perfect"]]


def sentences(topics, seed=0, words=TOPICS, filler=FILLER, space=" "):
    random = np.random.default_rng(seed)
    return [
        space.join(random.permutation([*random.choice(filler, 7), *random.choice(words[each], 2)])) for each in topics
    ]


def kind_of(values):
    nodes = pd.DataFrame(
        {
            "id": range(len(values)),
            "column": values,
            "size": np.arange(len(values)),
            "label": np.arange(len(values)) % 2,
        }
    )
    found = rank(nodes=nodes, graph={"columns": {"features": "*"}}, candidates=[{"name": "a", "dim": 8, "layers": 0}])
    return (
        next(note for note in found.metrics["notes"] if "'column' is" in note)
        .partition("'column' is ")[2]
        .split(",")[0]
    )


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("free text", sentences([0] * 200)),
        (
            "free text",
            [f"{line}, really; or | not" if at == 7 else line for at, line in enumerate(sentences([0] * 200))],
        ),
        (
            "free text",
            sentences([0] * 200, words=[["退款", "损坏"]], filler=["我们", "这个", "订单", "今天", "非常"], space=""),
        ),
        ("free text", sentences([0] * 200, words=[["возврат"]], filler=["мы", "этот", "заказ", "сегодня", "очень"])),
        ("a category", [f"SKU-{each:04} A{each % 7} 12X" for each in range(200)]),
        ("a category", [str(uuid.UUID(int=each * 10**30)) for each in range(200)]),
        ("a category", [f"https://example.com/the-best-of/all/items?page={each}" for each in range(200)]),
        ("a category", [f"Home and garden furniture {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"] * 10),
        ("a list of tags", [line.replace(" ", "|") for line in sentences([0] * 200)]),
    ],
)
def test_only_prose_is_taken_for_it(kind, values):
    assert kind_of(values) == kind


@given(st.lists(st.text("abcé .,", max_size=20), min_size=1, max_size=5))
def test_the_counts_are_those_of_a_plain_loop(texts):
    for text, row in zip(texts, hashed_counts(pa.array(texts, pa.large_string()), 64).toarray(), strict=True):
        words = [f" {word} " for word in text.replace(".", " ").replace(",", " ").split()]
        parts = words + [
            word[at : at + size] for word in words for size in (3, 5) for at in range(len(word) - size + 1)
        ]
        expected = Counter((node_keys(pa.array(parts, pa.string())) % 64).tolist())
        assert {column: count for column, count in enumerate(row) if count} == expected


def test_a_long_cell_is_cut():
    texts = ["word " * MOST_CHARACTERS, "word " * MOST_CHARACTERS + "more", None]
    nodes = pd.DataFrame({"id": range(3), "note": texts})
    features = np.asarray(read_graph(None, nodes, columns={"features": "note", "kinds": {"note": "text"}}).features)
    assert features[0].any() and (features[0] == features[1]).all() and not features[2].any()


def pages(count, seed=0):
    topics = np.random.default_rng(seed).integers(0, 2, count)
    return pd.DataFrame({"id": range(count), "title": sentences(topics, seed), "label": topics})


def test_a_graphs_text_is_learnt_in_any_shards_and_serves_new_nodes(tmp_path):
    nodes, random = pages(300), np.random.default_rng(0)
    edges = pd.DataFrame({"src": random.integers(0, 300, 900), "dst": random.integers(0, 300, 900)})
    write_tables(tmp_path, {"nodes": nodes, "edges": edges})
    graph = {name: str(tmp_path / f"{name}.parquet") for name in ("nodes", "edges")} | {
        "columns": {"features": "title"}
    }
    job = {
        "graph": graph,
        "candidates": [{"name": "a", "features": "scaled", "dim": 16, "layers": 0}],
        "predict": {"model": "linear"},
    }
    for shards in (1, 3):
        results = run(job | {"resources": {"shards": shards}}, out=tmp_path / str(shards))
    assert results["outputs"]["predictions"]["importance"][0]["name"] == "title"
    vectors = [np.stack(pd.read_parquet(tmp_path / out / "embeddings/a-0").sort_values("id").embedding) for out in "13"]
    np.testing.assert_allclose(*vectors, atol=1e-4)
    new = pages(40, seed=1).assign(id=lambda rows: rows.id + 300)
    found = load(tmp_path / "1").predict(pd.DataFrame({"src": new.id, "dst": 0}), new.drop(columns="label"))
    assert found.sort_by("id")["prediction"].to_pylist() == list(new.label)


def with_tickets(text=sentences):
    """Each month each customer writes. Those who are content order in the next."""
    random, months = np.random.default_rng(0), np.repeat(np.arange(8), 150)
    customers, is_content = np.tile(np.arange(150), 8), random.integers(0, 2, 1200)
    tickets = pd.DataFrame({"customer_id": customers, "at": day(30 * months + 29), "body": text(is_content)})
    orders = pd.DataFrame({"customer_id": customers, "at": day(30 * months + 35)})[is_content == 1]
    return {"customers": steady_shop(150)["customers"], "tickets": tickets, "orders": orders}, is_content[months == 6]


def chances(predictions):
    return np.stack(predictions.sort_by("id")["probabilities"].to_numpy())[:, 1]


QUESTION = {
    "for_each": "customers",
    "any": "orders",
    "within": "30d",
    "at": str(day(210)),
    "predict": {"model": "linear"},
}


def test_the_text_of_events_is_read_as_of_each_question():
    tables, truth = with_tickets()
    answer = ask(tables, **QUESTION)
    assert roc_auc_score(truth, chances(answer.predictions)) > 0.95
    # The number of orders sums up the earlier tickets' moods, and its effect is about as large as the text's.
    first, second, *_ = answer.metrics["outputs"]["predictions"]["importance"]
    assert {first["name"], second["name"]} == {"text of body in tickets", "number of orders"}
    tickets = tables["tickets"]
    is_later = tickets["at"] >= day(210)
    tickets.loc[is_later, "body"] = tickets.body[is_later].to_numpy()[::-1] + " words that nobody had written before"
    reworded = ask(tables, **QUESTION, resources={"shards": 3}).predictions
    # One text on all the newest rows is the sign of a column that is filled in later, unless the job says otherwise.
    tickets.loc[is_later, "body"] = "words that nobody had written before"
    assert list(ask(tables, **QUESTION).metrics["question"]["left_out"]) == ["tickets.body"]
    for again in (
        reworded,
        ask(tables, **QUESTION, graph={"tables": {"tickets": {"fixed": ["body"]}}}).predictions,
        answer.model.predict(tables=tables, at=day(210)),
    ):
        np.testing.assert_allclose(chances(again), chances(answer.predictions), atol=1e-4)


@pytest.fixture(scope="module")
def pinned():
    try:
        return text_model.pinned(MODEL)
    except InputError as error:
        pytest.skip(f"no pretrained model could be downloaded: {error}")


@pytest.fixture
def encoder(pinned, tmp_path, monkeypatch):
    text_model.width_of(pinned)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return pinned


def test_a_pretrained_model_knows_new_words_and_encodes_each_string_once(encoder, monkeypatch):
    model, encoded = text_model._model(encoder), []
    encode = model.encode
    monkeypatch.setattr(
        model, "encode", lambda texts, **more: (encoded.extend(filter(None, texts)), encode(texts, **more))[1]
    )
    tables, truth = with_tickets()
    answer = ask(tables, **QUESTION, graph={"text_model": MODEL})
    assert encoder in str(answer.metrics["notes"]) and len(encoded) == len(set(encoded))
    encoded.clear()
    other_words = sentences(truth, 1, [["awful", "faulty"], ["wonderful", "delighted"]])
    tables["tickets"].loc[tables["tickets"]["at"] == day(209), "body"] = other_words
    assert roc_auc_score(truth, chances(answer.model.predict(tables=tables, at=day(210)))) > 0.75
    assert sorted(encoded) == sorted(set(other_words))


def test_a_models_folder_is_pinned_too(encoder, tmp_path):
    text_model._model(encoder).save(str(tmp_path / "model"))
    nodes, graph = pages(50), {"columns": {"features": "title"}, "text_model": str(tmp_path / "model")}
    expected = text_model._model(encoder).encode(list(nodes.title), normalize_embeddings=True)
    np.testing.assert_allclose(read_graph(None, nodes, **graph).features, expected, atol=1e-5)
    pinned = text_model.pinned(str(shutil.copytree(tmp_path / "model", tmp_path / "other")))
    (tmp_path / "other/config.json").write_text("{}")
    with pytest.raises(InputError, match="have changed"):
        text_model.width_of(pinned)
    with pytest.raises(InputError, match=r"graph\.text_model: cannot load"):
        read_graph(None, nodes, **graph | {"text_model": str(tmp_path / "no/such/folder")})


def test_plan_counts_the_encoder(encoder, tmp_path, capsys, monkeypatch):
    pages(50).assign(title=lambda rows: np.resize(rows.title[:40], len(rows))).to_parquet(tmp_path / "nodes.parquet")
    monkeypatch.setattr(text_model, "seconds_for_each", lambda encoder, texts: 3.0)

    def planned(*more):
        flags = ["--nodes", str(tmp_path / "nodes.parquet"), "--out", str(tmp_path / "out")]
        assert main(["plan", *flags, "--set", "graph.columns={features: title, kinds: {title: text}}", *more]) == 0
        said = capsys.readouterr().out
        size, unit = re.search(r"([\d.]+) (\w+) in all", said).groups()
        return said, float(size) * {"MiB": 2**20, "GiB": 2**30}[unit]

    (hashed, without), (said, memory) = planned(), planned("--set", f"graph.text_model={MODEL}")
    assert "text: encoding 'title' of graph.nodes takes about" in hashed and "the model holds" not in hashed
    assert "takes about 02:00" in said  # 40 distinct strings
    assert 600 << 20 < memory - without < 1100 << 20  # a process was seen to grow by 820 MiB
