"""Finding the best old nodes for each new one, by one exact pass over the saved vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.graph import blocks
from graphops.io.location import Location
from graphops.matrix.rows import unit_rows
from graphops.model.fragment import Fragment
from graphops.outputs.approximate import TopK
from graphops.outputs.search import list_table
from graphops.predict.saved_rows import POPULARITIES, vectors_in
from graphops.runtime.keyed_rows import KeyedRows
from graphops.runtime.recipe import FittedModel

# These bound a block of scores to 32 MiB of float32. Both are judgements.
_TARGET_BLOCK = 16_384
_QUERY_BLOCK = 512


def nearest_old_nodes(
    kept: FittedModel, old: KeyedRows, fragment: Fragment, new: np.ndarray, vectors: np.ndarray, is_alone: np.ndarray
) -> pa.Table:
    """Return the top-k lists of the `new` nodes, whose vectors are given. `kept` is the loaded saved model.

    A node that `is_alone` gets the most popular nodes instead, unless its vector comes from its features.
    """
    settings = kept.manifest["neighbours"]
    assert settings
    graph = fragment.graph
    sides = graph.column("sides", 0)[new]
    # Sides are bit flags. A node that has no side yet gets a list too.
    is_query = (sides == 0) | (sides & settings["from_side"] > 0) if settings["from_side"] else np.ones(len(new), bool)
    new = new[is_query]
    queries = vectors[is_query]
    is_cold = is_alone[is_query] & (not settings["uses_columns"])
    prepare = unit_rows if settings["similarity"] == "cosine" else np.asarray
    linked = fragment.relations[0].take(new)
    excluded_rows = linked.targets()
    excluded_keys = fragment.keys[linked.indices]
    found = TopK.nothing(len(new), settings["k"])
    queries = prepare(queries)

    popularities = kept.rows(POPULARITIES)
    for part, first, rows in old.scan(_TARGET_BLOCK):
        popularity = (popularities.find(rows["key"])[1]["popularity"] if popularities else rows["degree"])[:, 0]
        is_on_side = rows["side"][:, 0] == settings["to_side"] if settings["to_side"] else True
        places = np.flatnonzero(is_on_side & (popularity >= 0))
        if not len(places):
            continue
        rows = rows[places]
        targets = prepare(vectors_in(rows))
        columns = np.searchsorted(rows["key"], excluded_keys).clip(max=len(rows) - 1)
        is_excluded = (rows["key"][columns] == excluded_keys) & settings["exclude_linked"]
        for block in blocks(0, len(new), _QUERY_BLOCK):
            scores = queries[block] @ targets.T
            scores[is_cold[block]] = popularity[places]
            in_block = is_excluded & (excluded_rows >= block.start) & (excluded_rows < block.stop)
            scores[excluded_rows[in_block] - block.start, columns[in_block]] = -np.inf
            best = np.argpartition(-scores, min(settings["k"], len(rows) - 1), axis=1)[:, : settings["k"]]
            # A saved row is identified by its part in the upper 32 bits, and its position in that part in the lower.
            found.add(block, np.take_along_axis(scores, best, 1), part << 32 | first + places[best])

    found.scores[is_cold[:, None] & (found.scores > -np.inf)] = 0
    files = [kept.folder / name for name in settings["ids"]]
    return list_table(
        found, is_cold, lambda rows: graph.id_columns(graph.take_ids(new[rows])), lambda at: _ids(files, at)
    )


def _ids(files: list[Location], places: np.ndarray) -> dict[str, pa.Array]:
    """Read the ids of saved rows.

    Each of `places` holds a part's number in its upper 32 bits, and a row in the lower.
    """
    order = np.argsort(places, kind="stable")
    pieces = []
    parts, rows = np.divmod(places[order], 1 << 32)
    for part in np.unique(parts).tolist() or [0]:
        location = files[part]
        try:
            with location.open() as source:
                pieces.append(pq.read_table(source, page_checksum_verification=True).take(rows[parts == part]))
        except (pa.ArrowException, FileNotFoundError):
            raise InputError(f"{location} is missing or damaged. Copy the whole folder again") from None
    table = pa.concat_tables(pieces).take(np.argsort(order))
    return {name: table[name].combine_chunks() for name in table.column_names}
