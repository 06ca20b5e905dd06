"""Detects free text, as opposed to names and codes, and encodes it as hashed counts of words and character n-grams."""

import base64
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import node_keys
from graphops.io.cells import normalised

# The sizes and thresholds here are judgements.
HASHED_COLUMNS = 8192
MOST_CHARACTERS = 1000  # Longer cells are truncated.
_MAX_WORD_LENGTH = 24  # A longer run of characters, as in a script without spaces, is cut into pieces.
_NGRAM_SIZES = (3, 5)  # The lengths of character n-grams.
_UNSPACED_NGRAM_SIZES = (1, 2)  # Their lengths in scripts where one or two characters make a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MIN_PHRASE_WORDS = 2.5  # Phrases have at least this many words on average, which is more than people's names have.
_MIN_SENTENCE_WORDS = 8
_FEW_SENTENCES = 32  # Up to this many distinct sentences are treated as categories.
_MANY_PHRASES = 2000  # This many distinct phrases are treated as text, however often each one recurs.


def is_prose(distinct: pa.Array, cells: int) -> bool:
    """Return whether a column is free text, given its `distinct` values and its number of `cells`.

    It is free text if it holds phrases that mostly differ, or more than a few different sentences.
    """
    distinct = pc.utf8_slice_codeunits(distinct, 0, MOST_CHARACTERS)
    spaced = pc.mean(pc.count_substring_regex(distinct, r"(?:^|\s)\pP?\pL[\pL\pM'’-]*(?:\pP|$|\b|\s)\S*")).as_py()
    words = spaced + pc.mean(pc.count_substring_regex(distinct, _UNSPACED)).as_py() / 3
    mostly_differ = len(distinct) >= max(min(cells / 2, _MANY_PHRASES), _FEW_SENTENCES / 2)
    return (words >= _MIN_PHRASE_WORDS and mostly_differ) or (
        words >= _MIN_SENTENCE_WORDS and len(distinct) > _FEW_SENTENCES
    )


def shortened(values: pa.Array) -> pa.Array:
    """Truncate each text to `MOST_CHARACTERS`."""
    return pc.utf8_slice_codeunits(values.cast(pa.large_string()), 0, MOST_CHARACTERS)


def hashed_counts(texts: pa.Array, width: int) -> Any:
    """Return a sparse row of hashed word and n-gram counts for each text. Each distinct word is split only once."""
    from scipy import sparse

    cleaned = pc.utf8_lower(normalised(texts.fill_null(""), "NFKC"))
    cleaned = pc.replace_substring_regex(cleaned, r"[^\pL\pM\pN\p{So}]+", " ")
    words = pc.ascii_split_whitespace(pc.replace_substring_regex(cleaned, rf"(\S{{{_MAX_WORD_LENGTH}}})", r"\1 "))
    coded = words.flatten().dictionary_encode()
    word_counts = sparse.csr_array(
        (np.ones(len(coded), np.float32), coded.indices.to_numpy(), words.offsets.to_numpy()),
        (len(texts), len(coded.dictionary)),
    )
    counts = word_counts @ _ngram_counts(coded.dictionary, width)
    counts.sort_indices()
    return counts


def _ngram_counts(words: pa.Array, width: int) -> Any:
    """Return a sparse row for each word, with hashed counts of the word itself and of its character n-grams."""
    from scipy import sparse

    space, nothing = (pa.scalar(text, words.type) for text in (" ", ""))
    padded = pc.binary_join_element_wise(space, words, space, nothing)
    lengths = pc.utf8_length(words).to_numpy()
    is_unspaced = pc.match_substring_regex(words, _UNSPACED).to_numpy(zero_copy_only=False)
    rows = [np.flatnonzero(lengths)]
    parts = [padded.take(rows[0])]
    for size in (*_UNSPACED_NGRAM_SIZES, *_NGRAM_SIZES):
        for start in range(int(lengths.max(initial=0)) + 3 - size):
            is_long_enough = (lengths > 0) & (lengths + 2 >= start + size)
            rows.append(np.flatnonzero(is_long_enough & (is_unspaced == (size in _UNSPACED_NGRAM_SIZES))))
            parts.append(pc.utf8_slice_codeunits(padded.take(rows[-1]), start, start + size))
    coded = pa.concat_arrays(parts).dictionary_encode()
    columns = (node_keys(coded.dictionary) % np.uint64(width)).astype(np.int32)[coded.indices.to_numpy()]
    return sparse.csr_array((np.ones(len(columns), np.float32), (np.concatenate(rows), columns)), (len(words), width))


def weighted(counts: Any, idf: np.ndarray) -> Any:
    """Return TF-IDF rows of unit length. `idf` holds each column's inverse document frequency."""
    from scipy import sparse

    rows = counts.log1p() @ sparse.diags_array(idf.astype(np.float32))
    return sparse.diags_array(1 / np.sqrt(rows.power(2).sum(axis=1)).clip(1e-12)) @ rows


def pack_projection(idf: np.ndarray, axes: np.ndarray) -> str:
    """Pack IDF weights and principal components into text, since a saved model keeps its encodings in JSON."""
    return base64.b64encode(zlib.compress(np.column_stack([idf, axes]).astype("<f2").tobytes(), 1)).decode()


@lru_cache(maxsize=16)
def unpack_projection(packed: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the IDF weights and the principal components that `pack_projection` packed."""
    values = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<f2").reshape(-1, width + 1).astype(np.float32)
    return values[:, 0], np.ascontiguousarray(values[:, 1:])
