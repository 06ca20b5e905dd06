from dataclasses import dataclass

import pytest

import graphops
from graphops.embedding.candidate import Candidate
from graphops.embedding.inputs.norf import corollary_dim
from graphops.embedding.resolve import propagation_for
from graphops.embedding.theory import theorem_status
from graphops.graph import GraphSize
from graphops.spec import Training


def test_theory_settings():
    size = GraphSize(nodes=2708, max_degree=168, feature_width=0)
    assert corollary_dim(2708, 0.99) == 417  # 169/8 · (ln 3,665,278 + ln 100)
    paper = Candidate(weights="mean", dim="auto", epsilon="theory")
    resolved = propagation_for(paper, size)
    assert (resolved.input.width, resolved.aggregator.epsilon, theorem_status(paper, size)) == (448, 0.5, "met")
    assert propagation_for(Candidate(aggregator="gin", epsilon="theory"), size).aggregator.epsilon == 84
    assert "epsilon ≥ 6.481" in theorem_status(Candidate(), size)
    with pytest.raises(graphops.InputError, match=r"3,725\.3 GiB"):
        propagation_for(Candidate(features="identity"), GraphSize(10**6, 1, 0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aggregator": "gcnn"}, "Did you mean 'gcn'"),
        ({"agregator": "gcn"}, "Did you mean 'aggregator'"),
        ({"options": {"alpha": 1}}, "unknown option 'alpha'"),
        ({"layers": -1}, "from 0 to 256"),
        ({"aggregator": "sage", "epsilon": 1}, "epsilon applies to"),
        ({"epsilon": float("nan")}, "epsilon is nan"),
    ],
)
def test_bad_settings_are_named(small_graph, settings, message):
    with pytest.raises(graphops.InputError, match=message):
        graphops.embed(small_graph, **settings)


def test_a_field_added_later_changes_no_digest_until_it_is_set():
    @dataclass(frozen=True)
    class LaterTraining(Training):
        warm_up: int = 0

    @dataclass(frozen=True)
    class Later(Candidate):
        unused: bool = False

    def digest(kind, training, **inner):
        return kind(parts=(kind(parts=(kind(train=training, **inner),)),)).settings_digest()

    assert digest(Later, LaterTraining()) == digest(Candidate, Training())
    assert len({digest(Later, LaterTraining(warm_up=n), unused=u) for n in (0, 1) for u in (False, True)}) == 4
