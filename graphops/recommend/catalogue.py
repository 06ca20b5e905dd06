"""The item catalogue: all that the recommender knows about the items as of one cutoff.

Its size depends on the number of items, and not on the number of entities.

An *entity* is whoever gets recommendations, and it *has had* an item if an event links the two. Events are counted
over the `LOOKBACK_PERIODS`. Each shard of entities is summarised first, and then the summaries are merged by cutoff.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from graphops.hashing import node_hash, to_unit
from graphops.io.ids import TEXT, plain
from graphops.matrix.norf import norf
from graphops.predict.scaler import as_array, as_matrix, columns_in
from graphops.recommend.item_graph import DIM, companions, embed_items
from graphops.recommend.log import EVER, LOOKBACK_PERIODS, InteractionLog, Moment, in_order, positions_in
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, refs
from graphops.tables.joins import Joins, Piece, Rows, whole
from graphops.tables.scan import ID, TIME, is_feature, spelling_of, times_of
from graphops.tasks.base import ITEM

# The interaction graph is built from a sample of the entities, which have about this many events in all. This and the
# limits below are judgements.
_GRAPH_EVENTS = 3_000_000
_MAX_ITEMS_PER_ENTITY = 100  # the most items of one entity in that graph
_CLIP_DEVIATIONS = 4.0  # standardised attributes are clipped at this many standard deviations
_MAX_BUILD_BYTES = 400 << 20  # the most memory declared for building one catalogue
_NAME = spelling_of(ITEM)
_TOTALS = dict.fromkeys((*LOOKBACK_PERIODS, "entities", "repeaters"), "sum") | {"first": "min", "last": "max"}


@dataclass(frozen=True)
class Catalogue:
    """Arrays with one row for each item, sorted by item key, which are read by name as `catalogue[name]`.

    - `keys`: the hashed item ids.
    - `counts`: the item's events in each of `LOOKBACK_PERIODS`.
    - `entities`, `repeaters`: how many entities have had it, and how many have had it at more than one time.
    - `first`, `last`: the times of its first and last events. An item without events is `first` at its creation.
    - `companions`, `closeness`: the items that co-occur with it most, and their similarities.
    - `vectors`: its embedding in the graph of entities and items.
    - `traits`: its own attributes, standardised.
    - `audience`: the mean attributes of the entities that have had it, if the entities have a table.
    - `own counts`, `own last`: if it is an entity too, its events in each look-back period, and the time of the last.
    """

    ref: BundleRef
    moment: Moment

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return Bundle(self.ref).arrays("arrays/")

    @cached_property
    def names(self) -> pa.Array:
        """The items' ids, as text."""
        return plain(Bundle(self.ref).table("names")[_NAME])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __len__(self) -> int:
        return len(self["keys"])

    def traits_of(self, entities: pa.Table) -> np.ndarray:
        """Encode the attributes of entities in the same space as the items' `audience`."""
        return _traits(entities, self.arrays, "entity")


@dataclass(frozen=True)
class Sources:
    """The tables from which catalogues are built."""

    events: Rows
    entities: Rows | None  # with their attributes, sharded like the events
    items: Piece | None  # with their attributes, if the items have a table
    received: Rows | None  # the events reversed and sharded like them, if the items are entities too
    counts_own_events: bool = False  # whether the catalogues count each item's events as an entity


def build_catalogues(joins: Joins, sources: Sources, moments: Sequence[Moment], seed: int) -> Plan[list[Catalogue]]:
    """Build one catalogue for each cutoff in `moments`, using only the rows from before that cutoff."""
    totals = np.sum((yield from joins.each(sources.events, partial(_count_events, moments=moments))), axis=0)
    summarise = partial(
        _summarise_shard,
        moments=moments,
        counts_own_events=sources.counts_own_events,
        shares=_GRAPH_EVENTS / totals.clip(1),
        seed=seed,
    )
    entities = sources.entities.pieces if sources.entities else [None] * len(sources.events.pieces)
    shards = yield from joins.run(
        partial(summarise, events=events, entities=entity_piece)
        for events, entity_piece in zip(sources.events.pieces, entities, strict=True)
    )
    build = partial(_build, shards=refs(shards), items=sources.items, seed=seed)
    holds = min(_MAX_BUILD_BYTES, 200 * int(totals.max()))
    built = yield from joins.run((partial(build, number=i, moment=each) for i, each in enumerate(moments)), holds=holds)
    return [Catalogue(receipt.ref, moment) for receipt, moment in zip(built, moments, strict=True)]


def _count_events(writer: BundleWriter, piece: Piece, moments: Sequence[Moment]) -> list[int]:
    times = np.concatenate([times_of(events) for events in piece()])
    return [int((times < each.date).sum()) for each in moments]


def _summarise_shard(
    writer: BundleWriter,
    *,
    events: Piece,
    entities: Piece | None,
    moments: Sequence[Moment],
    counts_own_events: bool,
    shares: np.ndarray,
    seed: int,
) -> None:
    """Write one shard's item totals and sampled interactions for each cutoff.

    `shares` is the share of entities to sample at each cutoff. The totals are exact, so sharding cannot change them.
    """
    rows = whole(events)
    entity_rows = entities and whole(entities)
    log = InteractionLog(rows)
    names = rows[_NAME].take(log.rows)
    for number, moment in enumerate(moments):
        pair_positions, pairs = log.before(moment)
        columns = dict(zip(LOOKBACK_PERIODS, pairs.counts.T, strict=True)) | {"first": pairs.first, "last": pairs.last}
        columns |= {
            "entities": np.ones(len(pair_positions), np.int32),
            "repeaters": (pairs.last > pairs.first).astype(np.int32),
        }
        writer.add(
            f"{number}/totals", _totals(pa.table({ITEM: pairs.items, _NAME: names.take(pair_positions)} | columns))
        )
        if counts_own_events:
            by_entity = pa.table({ITEM: pairs.entities} | columns).group_by(ITEM, use_threads=False)
            writer.add(
                f"{number}/own", by_entity.aggregate([(name, _TOTALS[name]) for name in (*LOOKBACK_PERIODS, "last")])
            )
        sampled = in_order(pairs.take(_is_sampled(pairs.entities, shares[number], seed)))
        sampled = sampled.take(sampled.places < _MAX_ITEMS_PER_ENTITY)
        writer.add(f"{number}/pairs", np.column_stack([sampled.entities, sampled.items]))
        if entity_rows is not None:
            is_sampled = pc.is_in(entity_rows[ID], pa.array(np.unique(sampled.entities)))
            writer.add(
                f"{number}/entities", entity_rows.filter(pc.and_(is_sampled, pc.less(entity_rows[TIME], moment.date)))
            )


def _is_sampled(entities: np.ndarray, share: float, seed: int) -> np.ndarray:
    return to_unit(node_hash(entities.view(np.uint64), seed, "item graph")) < share


def _totals(rows: pa.Table) -> pa.Table:
    """Aggregate rows of pairs, or partial totals, into one row for each item."""
    wanted = _TOTALS | {_NAME: "min"}
    totals = rows.group_by(ITEM, use_threads=False).aggregate(list(wanted.items()))
    return totals.rename_columns({f"{name}_{how}": name for name, how in wanted.items()})


def _build(
    writer: BundleWriter, *, shards: Sequence[BundleRef], items: Piece | None, number: int, moment: Moment, seed: int
) -> None:
    """Merge the shards' summaries for cutoff number `number` into a catalogue."""
    bundles = [Bundle(ref) for ref in shards]
    totals = bundles[0].table(f"{number}/totals")
    for bundle in bundles[1:]:
        totals = _totals(pa.concat_tables([totals, bundle.table(f"{number}/totals")]))
    item_rows = whole(items) if items else pa.table({ID: totals[ITEM][:0], TIME: totals["first"][:0]})
    item_rows = item_rows.filter(pc.and_(item_rows[ID].is_valid(), pc.less(item_rows[TIME], moment.date))).sort_by(ID)
    if items:  # add the items that have no events yet
        unseen = pa.table({ITEM: item_rows[ID], _NAME: item_rows[spelling_of(ID)].cast(TEXT), "first": item_rows[TIME]})
        unseen = unseen.filter(pc.invert(pc.is_in(unseen[ITEM], plain(totals[ITEM]))))
        totals = pa.concat_tables([totals, unseen], promote_options="permissive")
    totals = totals.sort_by(ITEM)
    keys = totals[ITEM].to_numpy()

    pairs = np.vstack([bundle.array(f"{number}/pairs") for bundle in bundles])
    entities, rows = np.unique(pairs[:, 0], return_inverse=True)
    shape = len(entities), len(keys)
    interactions = sparse.csr_array((np.ones(len(pairs), np.float32), (rows, keys.searchsorted(pairs[:, 1]))), shape)
    interactions.sort_indices()

    arrays = {
        "keys": keys,
        "counts": np.column_stack([totals[name].fill_null(0).to_numpy() for name in LOOKBACK_PERIODS]),
    }
    arrays |= {name: totals[name].fill_null(0).to_numpy() for name in ("entities", "repeaters")}
    arrays |= {name: totals[name].fill_null(-np.inf).to_numpy() for name in ("first", "last")}
    if f"{number}/own" in bundles[0].index:
        own = pa.concat_tables([bundle.table(f"{number}/own") for bundle in bundles])
        own = own.take(pc.index_in(totals[ITEM], plain(own[ITEM])))
        arrays["own counts"] = np.column_stack(
            [own[f"{name}_sum"].fill_null(0).to_numpy() for name in LOOKBACK_PERIODS]
        )
        arrays["own last"] = own["last_max"].fill_null(-np.inf).to_numpy()
    arrays["companions"], arrays["closeness"] = companions(interactions)
    arrays["vectors"] = embed_items(interactions, keys, seed)
    arrays["traits"] = _item_traits(item_rows, keys, arrays["counts"][:, EVER], seed)
    if f"{number}/entities" in bundles[0].index:
        entity_rows = pa.concat_tables([bundle.table(f"{number}/entities") for bundle in bundles]).sort_by(ID)
        arrays |= _fit_traits(entity_rows, "entity", np.ones(len(entity_rows)), seed)
        traits = _align_to_keys(_traits(entity_rows, arrays, "entity"), entities, entity_rows)
        # This is the mean over the item's sampled entities, shrunk towards 0 as if there were five more average ones.
        arrays["audience"] = (
            interactions.T @ traits / (arrays["entities"].clip(max=interactions.sum(axis=0)) + 5)[:, None]
        )
    for name, values in arrays.items():
        writer.add(f"arrays/{name}", np.ascontiguousarray(values))
    writer.add("names", totals.select([_NAME]))


def _item_traits(item_rows: pa.Table, keys: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """Return the items' attributes, standardised with each item weighted by its number of events.

    An average entity's profile is then zero, so a column that merely reflects sales gives no item an advantage.
    """
    weights = counts[positions_in(keys, item_rows[ID].to_numpy())] + 1e-3
    return _align_to_keys(_traits(item_rows, _fit_traits(item_rows, "item", weights, seed), "item"), keys, item_rows)


def _align_to_keys(values: np.ndarray, keys: np.ndarray, rows: pa.Table) -> np.ndarray:
    """Reorder `values`, which has a row for each of the sorted `rows`, to match `keys`. A missing key gets zeros."""
    padded = np.vstack([values, np.zeros((1, values.shape[1]), np.float32)])
    return padded[positions_in(rows[ID].to_numpy(), keys)]


def _fit_traits(rows: pa.Table, side: str, weights: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Fit a weighted standardisation of the attribute columns, and a random projection if there are over `DIM`.

    The names of the returned arrays start with `side`, which is "item" or "entity".
    """
    columns = columns_in(rows, sorted(filter(is_feature, rows.column_names))) if len(rows) else []
    x = as_matrix(rows, columns)
    cell_weights = np.isfinite(x) * weights[:, None]
    mean = (np.nan_to_num(x, posinf=0, neginf=0) * cell_weights).sum(axis=0) / cell_weights.sum(axis=0).clip(1e-9)
    spread = np.sqrt(
        (np.nan_to_num(x - mean, posinf=0, neginf=0) ** 2 * cell_weights).sum(axis=0)
        / cell_weights.sum(axis=0).clip(1e-9)
    )
    projection = (
        np.eye(len(mean), max(len(mean), 1))
        if len(mean) <= DIM
        else norf(np.arange(len(mean), dtype=np.uint64), DIM, seed)
    )
    factors = (spread > 1e-6 * np.abs(mean)) / spread.clip(1e-30)  # a constant column gets the factor 0
    fitted = {"columns": as_array(columns), "mean": mean, "factors": factors, "mixing": projection}
    return {f"{side}/{name}": values for name, values in fitted.items()}


def _traits(rows: pa.Table, fitted: dict[str, np.ndarray], side: str) -> np.ndarray:
    """Encode the rows' attributes with what `_fit_traits` fitted for that side."""
    x = as_matrix(rows, json.loads(fitted[f"{side}/columns"].tobytes()))
    standard = np.nan_to_num((x - fitted[f"{side}/mean"]) * fitted[f"{side}/factors"]).clip(
        -_CLIP_DEVIATIONS, _CLIP_DEVIATIONS
    )
    return (standard @ fitted[f"{side}/mixing"]).astype(np.float32)
