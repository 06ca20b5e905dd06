"""Where a pretrained text model runs, and which of its files are loaded. The model is tiny, and built on the spot."""

from unittest import mock

import numpy as np
import pytest
import torch

from graphops.errors import InputError
from graphops.io import text_model

TEXTS = ["red shoes", "blue shoes"]


def save_model(folder, *, is_nested=False, safe_serialization=True):
    """Word vectors followed by a Dense module. Only the Dense module's weights may be a pickle."""
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers import models
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from tokenizers.pre_tokenizers import Whitespace

    tokenizer = Tokenizer(WordLevel({"?": 0, "red": 1, "blue": 2, "shoes": 3}, "?"))
    tokenizer.pre_tokenizer = Whitespace()
    dense = models.Dense(8, 4)
    modules = [models.StaticEmbedding(tokenizer, embedding_dim=8), dense]
    if is_nested:
        modules = [models.Router({"document": modules}, default_route="document")]
    model = library.SentenceTransformer(modules=modules, device="cpu")
    model.save(str(folder), create_model_card=False)
    if not safe_serialization:
        (weights,) = folder.glob("*Dense/model.safetensors")
        weights.unlink()
        dense.save(str(weights.parent), safe_serialization=False)
    return model.encode(TEXTS, normalize_embeddings=True)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_the_model_uses_the_gpu_only_in_a_job_that_asks_for_it(tmp_path, request):
    pytest.importorskip("pydantic")
    from graphops_workflows.executor.start import open_executor
    from graphops_workflows.job.config import Resources

    expected = save_model(tmp_path / "model")
    request.getfixturevalue("gpu")
    encoder = text_model.pinned(str(tmp_path / "model"))
    assert text_model.width_of(encoder) == 4
    model = text_model._model(encoder)
    assert model.device.type == "cpu"

    for device, text, vector in zip(("cpu", "cuda"), TEXTS, expected, strict=True):
        with open_executor(Resources(executor="inline", device=device), 1, ()):
            np.testing.assert_allclose(text_model.encode(encoder, [text])[0], vector, atol=1e-5)
        assert model.device.type == device
    text_model.encode(encoder, ["shoes"])
    assert model.device.type == "cpu"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_pickled_module_is_refused_unread_and_works_once_converted(tmp_path, is_nested):
    expected = save_model(tmp_path / "pickled", is_nested=is_nested, safe_serialization=False)
    with (
        mock.patch.object(torch, "load") as load,
        pytest.raises(InputError, match=r"only in \w+Dense/pytorch_model\.bin.*\.save\("),
    ):
        text_model.width_of(text_model.pinned(str(tmp_path / "pickled")))
    load.assert_not_called()

    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(tmp_path / "pickled"), device="cpu").save(str(tmp_path / "model"), create_model_card=False)
    (weights,) = (tmp_path / "model").glob("*Dense/model.safetensors")
    weights.with_name("pytorch_model.bin").write_bytes(b"ignored where there are safetensors too")
    encoder = text_model.pinned(str(tmp_path / "model"))
    np.testing.assert_allclose(text_model.encode(encoder, TEXTS), expected, atol=1e-5)
