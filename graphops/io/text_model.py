"""Encodes text with a pretrained sentence-transformers model that is pinned to one revision.

An `encoder` is a string NAME@REVISION from `pinned`. Each machine caches the vectors on disk, so it encodes a string
only once.
"""

import json
import os
import posixpath
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from graphops.errors import InputError

_KEY = "graph.text_model"
_PICKLE = "pytorch_model.bin"
# Modules whose files need no check: the first obeys `use_safetensors`, and the others have no weights.
_NEVER_PICKLED = ("Transformer", "Pooling", "Normalize")
_BATCH_SIZE = 64  # strings encoded at once; a judgement
_WAIT_SECONDS = 600  # for another process's lock on the cache; a judgement
# The terms of `held_bytes`: the imported libraries, and the activations for each value of a batch's hidden states. They
# are estimates, checked against a process that grew by 820 MiB with all-MiniLM-L6-v2.
_LIBRARY_BYTES = 350 << 20
_ACTIVATION_BYTES = 72
_MAX_TOKENS = 512  # The assumed token count of the longest cell, which is cut at 1,000 characters.
_MODEL_LOCK = threading.Lock()  # a tokeniser is not safe to share between threads

_device = "cpu"  # never left to sentence-transformers, which would take the first GPU in every process


@contextmanager
def encoding_on(device: str) -> Iterator[None]:
    """Encode on `device`, in all threads of this process, for the duration of the context."""
    global _device
    previous = _device
    _device = device
    try:
        yield
    finally:
        _device = previous


def pinned(name: str) -> str:
    """Resolve a model's name or folder to NAME@REVISION. The revision is a hub commit, or a hash of the folder."""
    if Path(name).is_dir():
        return f"{Path(name).resolve()}@{_hash_of(Path(name))}"
    _library()
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    try:
        return f"{repository}@{Path(hf_hub_download(repository, 'config.json', revision=revision or None)).parent.name}"
    except Exception as error:  # the hub's errors have no common base
        raise _load_error(name, error) from None


def width_of(encoder: str) -> int:
    """Return the width of the encoder's vectors, loading the model if necessary."""
    with _MODEL_LOCK:
        return _run_model(encoder, [""]).shape[1]


def held_bytes(encoder: str) -> int:
    """Estimate the memory that encoding adds to a process: libraries, weights, and a batch of the longest strings."""
    width = width_of(encoder)
    model = _model(encoder)
    values = _BATCH_SIZE * min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS) * width
    return _LIBRARY_BYTES + sum(weights.nbytes for weights in model.parameters()) + _ACTIVATION_BYTES * values


def seconds_for_each(encoder: str, texts: list[str]) -> float:
    """Measure the seconds to encode one string, on a batch of those of median length. A run batches by length too."""
    middle = sorted(texts, key=len)[max(len(texts) - _BATCH_SIZE, 0) // 2 :][:_BATCH_SIZE]
    with _MODEL_LOCK:
        _model(encoder)  # loading is not timed
        started = time.perf_counter()
        _run_model(encoder, middle)
    return (time.perf_counter() - started) / len(middle)


def encode(encoder: str, texts: list[str]) -> np.ndarray:
    """Return a unit vector for each of one or more distinct strings, encoding only those that are not cached.

    The cache is keyed by hashes, and never stores the text itself.
    """
    keys = [xxhash.xxh3_128_digest(text.encode()) for text in texts]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphops"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / f"{xxhash.xxh3_64_hexdigest(encoder.encode())}.sqlite"
    with _MODEL_LOCK, closing(sqlite3.connect(file, _WAIT_SECONDS)) as database:
        database.execute("create table if not exists vectors (key blob primary key, vector blob) without rowid")

        def look_up() -> list[tuple[bytes] | None]:
            return [database.execute("select vector from vectors where key = ?", [key]).fetchone() for key in keys]

        if new := [position for position, found in enumerate(look_up()) if found is None]:
            vectors = _run_model(encoder, [texts[position] for position in new])
            with database:
                rows = (
                    (keys[position], vector.astype("<f4").tobytes())
                    for position, vector in zip(new, vectors, strict=True)
                )
                database.executemany("insert or ignore into vectors values (?, ?)", rows)
        return np.array([np.frombuffer(found[0], "<f4") for found in look_up() if found])


def _run_model(encoder: str, texts: list[str]) -> np.ndarray:
    """Return the strings' unit vectors, moving the model to the current device first. Hold `_MODEL_LOCK` to call it."""
    return _model(encoder).encode(
        texts, batch_size=_BATCH_SIZE, device=_device, normalize_embeddings=True, show_progress_bar=False
    )


@cache
def _model(encoder: str) -> Any:
    """Load the model onto the CPU, from safetensors only and without running any of its repository's code."""
    name, _, revision = encoder.rpartition("@")
    if Path(name).is_dir() and _hash_of(Path(name)) != revision:
        raise InputError(f"{_KEY}: the files in {name} have changed since the model was fitted with them")
    library = _library()
    try:
        pickled = next(_pickled_weights(name, revision), None)
        if pickled is None:
            return library.SentenceTransformer(
                name, device="cpu", revision=revision, trust_remote_code=False, model_kwargs={"use_safetensors": True}
            )
    except Exception as error:
        raise _load_error(name, error) from None
    raise InputError(
        f"{_KEY}: {name!r} has weights only in {pickled}, and graphops loads only safetensors. If you trust the "
        f"model, convert it with SentenceTransformer({name!r}).save('./model'), and set {_KEY} to that folder"
    )


def _pickled_weights(name: str, revision: str) -> Iterator[str]:
    """Yield the pickle files that sentence-transformers would load for want of safetensors.

    `use_safetensors` binds only a model's transformer. Its other modules, such as Dense, fall back to a pickle, which
    `_hash_of` does not cover either.
    """
    from sentence_transformers.util import load_file_path

    def find(folder: str, file: str) -> str | None:
        return load_file_path(name, file, subfolder=folder, revision=revision)

    def read_json(path: str | None) -> Any:
        return json.loads(Path(path).read_bytes()) if path else {}

    modules = [(module["path"], module["type"]) for module in read_json(find("", "modules.json"))]
    while modules:
        folder, class_path = modules.pop()
        class_name = class_path.rpartition(".")[2]
        if class_name in ("Router", "Asym"):  # these hold further modules, each in a subfolder
            children = read_json(find(folder, "router_config.json") or find(folder, "config.json"))["types"]
            modules += [(posixpath.join(folder, child), child_class) for child, child_class in children.items()]
        elif class_name not in _NEVER_PICKLED and not find(folder, "model.safetensors") and find(folder, _PICKLE):
            yield posixpath.join(folder, _PICKLE)


def _library() -> Any:
    try:
        import sentence_transformers
    except ImportError:
        raise InputError(f"{_KEY} needs an extra: pip install 'graphops[text]'") from None
    return sentence_transformers


def _load_error(name: str, error: Exception) -> InputError:
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return InputError(f"{_KEY}: cannot load {name!r}, as a folder or from the model hub: {cause}")


def _hash_of(folder: Path) -> str:
    digest = xxhash.xxh3_64()
    for file in sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".safetensors")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
