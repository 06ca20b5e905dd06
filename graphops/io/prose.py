"""Tells free text from names and codes, and counts its words and character n-grams in hashed columns."""

import base64
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import node_keys
from graphops.io.cells import normalised

HASHED_COLUMNS = 8192
MOST_CHARACTERS = 1000  # of a cell
_LONGEST_WORD = 24  # a longer run, as in a script without spaces, is cut into pieces
_GRAMS = (3, 5)  # the lengths of character n-grams
_UNSPACED_GRAMS = (1, 2)  # the same, in scripts where one or two characters make a word
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_PHRASE_WORDS = 2.5  # the mean length of phrases, which is above that of people's names
_SENTENCE_WORDS = 8
_FEW_SENTENCES = 32  # distinct ones, up to which they are categories
_MANY_PHRASES = 2000  # distinct ones, from which they are text however often they recur


def is_prose(distinct: pa.Array, cells: int) -> bool:
    """Whether the `distinct` values of so many `cells` are phrases that mostly differ, or more than a few sentences."""
    distinct = pc.utf8_slice_codeunits(distinct, 0, MOST_CHARACTERS)
    spaced = pc.mean(pc.count_substring_regex(distinct, r"(?:^|\s)\pP?\pL[\pL\pM'’-]*(?:\pP|$|\b|\s)\S*")).as_py()
    words = spaced + pc.mean(pc.count_substring_regex(distinct, _UNSPACED)).as_py() / 3
    mostly_differ = len(distinct) >= max(min(cells / 2, _MANY_PHRASES), _FEW_SENTENCES / 2)
    return (words >= _PHRASE_WORDS and mostly_differ) or (words >= _SENTENCE_WORDS and len(distinct) > _FEW_SENTENCES)


def shortened(values: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(values.cast(pa.large_string()), 0, MOST_CHARACTERS)


def hashed_counts(texts: pa.Array, width: int) -> Any:
    """Return a sparse row of hashed word and n-gram counts for each text. Each distinct word is split only once."""
    from scipy import sparse

    plain = pc.utf8_lower(normalised(texts.fill_null(""), "NFKC"))
    plain = pc.replace_substring_regex(plain, r"[^\pL\pM\pN\p{So}]+", " ")
    words = pc.ascii_split_whitespace(pc.replace_substring_regex(plain, rf"(\S{{{_LONGEST_WORD}}})", r"\1 "))
    coded = words.flatten().dictionary_encode()
    uses = sparse.csr_array(
        (np.ones(len(coded), np.float32), coded.indices.to_numpy(), words.offsets.to_numpy()),
        (len(texts), len(coded.dictionary)),
    )
    counts = uses @ _parts_of(coded.dictionary, width)
    counts.sort_indices()
    return counts


def _parts_of(words: pa.Array, width: int) -> Any:
    """Return a sparse row for each word, which marks the word and the n-grams that its other forms share."""
    from scipy import sparse

    space, nothing = (pa.scalar(text, words.type) for text in (" ", ""))
    padded = pc.binary_join_element_wise(space, words, space, nothing)
    lengths = pc.utf8_length(words).to_numpy()
    is_unspaced = pc.match_substring_regex(words, _UNSPACED).to_numpy(zero_copy_only=False)
    rows = [np.flatnonzero(lengths)]
    parts = [padded.take(rows[0])]
    for size in (*_UNSPACED_GRAMS, *_GRAMS):
        for start in range(int(lengths.max(initial=0)) + 3 - size):
            is_long_enough = (lengths > 0) & (lengths + 2 >= start + size)
            rows.append(np.flatnonzero(is_long_enough & (is_unspaced == (size in _UNSPACED_GRAMS))))
            parts.append(pc.utf8_slice_codeunits(padded.take(rows[-1]), start, start + size))
    coded = pa.concat_arrays(parts).dictionary_encode()
    columns = (node_keys(coded.dictionary) % np.uint64(width)).astype(np.int32)[coded.indices.to_numpy()]
    return sparse.csr_array((np.ones(len(columns), np.float32), (np.concatenate(rows), columns)), (len(words), width))


def weighted(counts: Any, rarities: np.ndarray) -> Any:
    """Return TF-IDF rows of unit length. `rarities` holds each column's inverse document frequency."""
    from scipy import sparse

    rows = counts.log1p() @ sparse.diags_array(rarities.astype(np.float32))
    return sparse.diags_array(1 / np.sqrt(rows.power(2).sum(axis=1)).clip(1e-12)) @ rows


def pack_projection(rarities: np.ndarray, axes: np.ndarray) -> str:
    """Pack word weights and components into text, since a saved model keeps its columns' encodings in JSON."""
    return base64.b64encode(zlib.compress(np.column_stack([rarities, axes]).astype("<f2").tobytes(), 1)).decode()


@lru_cache(maxsize=16)
def unpack_projection(packed: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    values = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<f2").reshape(-1, width + 1).astype(np.float32)
    return values[:, 0], np.ascontiguousarray(values[:, 1:])
