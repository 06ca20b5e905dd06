"""Bits, listed rows and another order of the nodes make layers faster, and change no bit of a result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops.embedding.candidate import Candidate
from graphops.embedding.operators import operator_for
from graphops.embedding.resolve import propagation_for
from graphops.graph import Generated
from graphops.matrix.norf import Signs, norf
from graphops.propagate import locality
from graphops.propagate.fill import as_bits
from graphops.propagate.layers import propagate
from graphops.propagate.operator import needed_rows
from references import assert_close, dense_layer
from support import assert_same_scores, generated_graph, public_graph, run, saved, write_graph

CPU, EVERY_ROW = torch.device("cpu"), slice(None)


def operator_on(graph, **settings):
    return operator_for(propagation_for(Candidate(**settings), graph.size), [graph.adjacency], graph.num_nodes)


def propagated(source, operator, layers, rows=EVERY_ROW, **options):
    slabs = propagate(source, operator, slice(0, source.shape[1]), [layers], device=CPU, **options)
    return np.hstack([np.ldexp(slab[rows].astype(float), slab.exponent) for slab in slabs])


@given(st.sampled_from([8, 24, 40, 64]), st.integers(8, 150), st.sampled_from(["float32", "float16"]))
def test_a_first_layer_over_bits(small_graph, width, dim, precision):
    operator, signs = operator_on(small_graph), Signs(small_graph.keys, dim, 3)
    plain = Generated(signs.shape, lambda rows, columns: signs[rows, columns])
    assert as_bits(signs, slice(0, 8), operator, torch.float32)
    found, expected = (propagated(each, operator, 1, width=width, precision=precision) for each in (signs, plain))
    np.testing.assert_array_equal(found, expected)
    formula = dense_layer(small_graph) @ norf(small_graph.keys, dim, 3)
    assert_close(found, formula, 1e-5 if precision == "float32" else 3e-3)


@pytest.mark.parametrize(("aggregator", "layers"), [("grnn", 1), ("grnn", 5), ("gcn", 2), ("gin", 40)])
def test_only_the_rows_that_are_read_are_made(aggregator, layers):
    graph, read = public_graph("pubmed"), np.array([7, 7, 19000, 300])
    operator, signs = operator_on(graph, aggregator=aggregator), Signs(graph.keys, 16, 0)
    assert len(needed_rows(operator, read, layers)) >= min(layers, 2)
    found = propagated(signs, operator, layers, read, width=8, read=read)
    np.testing.assert_array_equal(found, propagated(signs, operator, layers, read, width=8))


def test_locality_is_told_from_its_absence():
    assert locality.has_locality([generated_graph(100_000, 10, 5, 0.8, reach=100).adjacency])
    assert not locality.has_locality([generated_graph(100_000, 10, 5, 0.8).adjacency])


@pytest.mark.parametrize("directed", [False, True])
def test_renumbering_changes_no_bit(tmp_path, monkeypatch, directed):
    random, nodes = np.random.default_rng(0), 2000
    sources = np.arange(8 * nodes) % nodes
    targets = np.where(random.random(len(sources)) < 0.05, 0, (sources + random.integers(1, 30, len(sources))) % nodes)
    edges = {"src": sources, "dst": targets, "weight": random.uniform(0.5, 2, len(sources))}
    graph = write_graph(tmp_path, edges) | {"directed": directed}
    candidates = [{"name": name, "aggregator": name, "dim": 32, "layers": 9} for name in ("grnn", "gcn", "gin")]
    candidates.append({"name": "max", "weights": "max", "dim": 32, "layers": 9})
    plain = run(tmp_path / "plain", graph, candidates, save="all")
    monkeypatch.setattr(locality, "LEAST_NODES", 0)
    assert_same_scores(plain, run(tmp_path / "moved", graph, candidates, {"shards": 3}, save="all", keep="all"))
    assert list(tmp_path.glob("moved/_graphops/scratch/reorder-*/*.bundle"))
    for candidate in candidates:
        vectors = [saved(tmp_path / out, f"{candidate['name']}-9")[1] for out in ("plain", "moved")]
        np.testing.assert_array_equal(*vectors)


def test_renumbering_in_memory(monkeypatch):
    graph = generated_graph(2000, 10, 5, 0.8, reach=50)
    plain = graphops.embed(graph, layers=8)
    monkeypatch.setattr(locality, "LEAST_NODES", 0)
    assert torch.equal(graphops.embed(graph, layers=8), plain)
