"""A timed graph's edges as a log of events, with every repeat and self-loop, and the features that it gives a pair.

Each event is stored with both its ends, in *buckets* by the hashed id of the end. The number of buckets follows the
size of the log, and changes no result.

A *contact* of a node is the other end of one of its events.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from graphops.edge_types import TypeGroups
from graphops.graph import blocks
from graphops.hashing import node_keys, shard_of
from graphops.io.ids import plain
from graphops.io.inputs import GraphInputs
from graphops.io.location import Location
from graphops.io.tables import Span, group_spans, read_span
from graphops.matrix.residency import release_unit
from graphops.pairs.block import Features
from graphops.pairs.counts import HALF_LIVES, DecayedCounter, EventCounts, GroupedTimes, PairCounts, pair_keys
from graphops.pairs.neighbourhoods import positions_by_group
from graphops.pairs.types import groups_of
from graphops.partition.plan import MAX_SHARDS
from graphops.partition.scan import clean_edges
from graphops.partition.tally import Tally
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, Outbox, add_outbox, deliver
from graphops.runtime.units import USUAL_HOLDINGS, Plan, refs, run_units, units_for

# The parts of the pair block that come from the log.
HISTORY = "the pair's own history"
ACTIVITY = "the ends' recent activity"
CONTACTS = "recent contacts in common"

RECENCY = HISTORY, "time since the last event either way"
SHARE_OF_CONTACTS = HISTORY, "share of the source's events either way"

_BUCKET_EVENTS = 400_000  # keeps a bucket's unit within `USUAL_HOLDINGS`
_BYTES_TO_BUILD = 200  # the peak for one end of an event, while its bucket is sorted or counted
_SCANNED_ROWS = 1 << 19
_LATEST_CONTACTS = 24  # this many of each end's latest events are compared with the other end's; a judgement
_NEGATIVE = -3  # the group that is stored for an event of a negative weight, which is no link to be predicted

Columns = TypeVar("Columns", bound=tuple[np.ndarray, ...])


class PairEvents(NamedTuple):
    """Events or pairs, by the keys of their ends."""

    sources: np.ndarray
    targets: np.ndarray
    times: np.ndarray
    groups: np.ndarray  # the group of edge types of each

    def take(self, rows: np.ndarray | slice) -> "PairEvents":
        return PairEvents(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["PairEvents"]) -> "PairEvents":
        return PairEvents(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class EventLog:
    """A handle to the buckets of a log. If it `is_mirrored`, each event counts as sent by both its ends."""

    buckets: tuple[BundleRef, ...]
    sizes: tuple[int, ...]  # the number of event ends in each bucket
    is_mirrored: bool

    def sent_between(self, start: float, stop: float) -> Iterator[PairEvents]:
        """Yield each bucket's events with start ≤ time < stop, but for those of a negative weight."""
        for ref in self.buckets:
            ends = Bundle(ref, cache=True).arrays("ends/")
            rows = np.flatnonzero(ends["is_sent"] & (ends["times"] >= start) & (ends["times"] < stop))
            rows = rows[ends["groups"][rows] != _NEGATIVE]
            yield PairEvents(ends["nodes"], ends["others"], ends["times"], ends["groups"]).take(rows)

    def sorted_times(self) -> list[np.ndarray]:
        """Return the times of each bucket's sent events, ascending and memory-mapped."""
        return [Bundle(ref, cache=True).array("sorted times") for ref in self.buckets]


def read_log(inputs: GraphInputs, types: TypeGroups, folder: Location, *, is_mirrored: bool) -> Plan[EventLog]:
    """Read the edge table again, since the partition keeps one edge for each pair, and sort it into buckets."""
    assert inputs.edges
    rows = inputs.edges.rows
    count = min(math.ceil(rows / _BUCKET_EVENTS), MAX_SHARDS)
    tasks = group_spans(inputs.edges.files, _SCANNED_ROWS, cut_text=False)
    scan = partial(_scan, inputs=inputs, types=types, buckets=count, is_mirrored=is_mirrored)
    scanning = (partial(scan, spans=spans) for spans in tasks)
    expected = [0], [2 * rows // count // len(tasks)] * count
    scanned = yield from run_units(units_for(folder, "scan", scanning, disk=50 * rows // len(tasks), expected=expected))
    outboxes = [Outbox(each.ref, at) for each in scanned for at in each.info[0]]
    sizes = tuple(np.sum([each.info[1] for each in scanned], axis=0).tolist())
    inboxes = yield from deliver(folder, "ends", outboxes, count)
    sorting = (partial(_sort, inbox=inbox) for inbox in inboxes)
    built = yield from run_units(units_for(folder, "bucket", sorting, holds=_holds(sizes), disk=66 * rows // count))
    return EventLog(refs(built), sizes, is_mirrored)


def _holds(sizes: Sequence[int]) -> int:
    return max(USUAL_HOLDINGS, _BYTES_TO_BUILD * max(sizes))


def _scan(
    writer: BundleWriter, spans: Sequence[Span], inputs: GraphInputs, types: TypeGroups, buckets: int, is_mirrored: bool
) -> tuple[list[int], list[int]]:
    """Send both ends of each event to their buckets. Return the outboxes, and the number of ends for each bucket."""
    assert inputs.edges
    outboxes = []
    sizes = np.zeros(buckets, np.int64)
    names = inputs.edges.columns.names
    for batch in (batch for span in spans for batch in read_span(span, names, names[:2], _SCANNED_ROWS, Counter())):
        edges = clean_edges(batch, inputs.edges.columns, inputs.source, Tally())
        sources, targets = (node_keys(plain(edges[end])) for end in ("source", "target"))
        groups = groups_of(plain(edges["type"]) if "type" in edges.column_names else None, types, len(edges))
        if "weights" in edges.column_names:
            groups[edges["weights"].to_numpy() < 0] = _NEGATIVE
        nodes = np.concatenate([sources, targets])
        ends = pa.table(
            {
                "nodes": nodes,
                "others": np.concatenate([targets, sources]),
                "times": np.tile(edges["times"].to_numpy(), 2),
                "groups": np.tile(groups, 2),
                "is_sent": np.repeat(np.array([1, is_mirrored], np.uint8), len(edges)),
            }
        )
        bucket_of_end = shard_of(nodes, buckets)
        ends = ends.take(np.argsort(bucket_of_end, kind="stable"))
        counts = np.bincount(bucket_of_end, minlength=buckets)
        outboxes.append(add_outbox(writer, (ends[start:stop] for start, stop in pairwise([0, *np.cumsum(counts)]))))
        sizes += counts
    return outboxes, sizes.tolist()


def _sort(writer: BundleWriter, inbox: Inbox) -> None:
    """Store a bucket's ends by node and time. Ties go by the other end, so the order of the rows does not matter."""
    table = pa.concat_tables(inbox.tables())
    ends = {name: table[name].to_numpy() for name in table.column_names}
    ends["is_sent"] = ends["is_sent"].astype(bool)
    order = np.lexsort((ends["others"], ends["times"], ends["nodes"]))
    for name, values in ends.items():
        writer.add(f"ends/{name}", values[order])
    timelines = GroupedTimes.of_sorted(ends["nodes"][order], ends["times"])
    writer.add("keys", timelines.keys)
    writer.add("starts", timelines.starts)
    writer.add("sorted times", np.sort(ends["times"][ends["is_sent"]]))


@dataclass(frozen=True)
class CountedLog:
    """A log with the decayed counts of its events before some time."""

    log: EventLog
    counters: tuple[BundleRef, ...]
    half_lives: tuple[float, ...]
    by_type: bool  # whether a pair's events are also counted for each type

    def open(self) -> "LogReader":
        return LogReader(self)

    def release(self, folder: Location) -> Plan[None]:
        yield from run_units([release_unit(folder / "released.json", self.counters, _counter_bytes(self.log))])


def _counter_bytes(log: EventLog) -> int:
    """Estimate the bytes of all counters. An event counts for its pair, its sender and its receiver."""
    return (3 + log.is_mirrored) * (16 + 4 * HALF_LIVES) * sum(log.sizes) // 2


def count_log(
    log: EventLog, folder: Location, half_lives: Sequence[float], until: float, *, by_type: bool
) -> Plan[CountedLog]:
    """Compute the running counts of each bucket, which serve any moment up to `until`."""
    count = partial(_count, half_lives=half_lives, until=until, is_mirrored=log.is_mirrored, by_type=by_type)
    counting = (partial(count, bucket=bucket) for bucket in log.buckets)
    disk = _counter_bytes(log) // len(log.buckets)
    counted = yield from run_units(units_for(folder, "counts", counting, holds=_holds(log.sizes), disk=disk))
    return CountedLog(log, refs(counted), tuple(half_lives), by_type)


def _count(
    writer: BundleWriter,
    bucket: BundleRef,
    *,
    half_lives: Sequence[float],
    until: float,
    is_mirrored: bool,
    by_type: bool,
) -> None:
    """Store one bucket's decayed counts by pair, by sender and by receiver, for the events before `until`."""
    ends = Bundle(bucket).arrays("ends/")
    sent = (ends["times"] < until) & ends["is_sent"]
    received = (ends["times"] < until) & (is_mirrored | ~ends["is_sent"])
    pairs = pair_keys(ends["nodes"], ends["others"])
    counted = {"pair": (pairs, sent), "sent": (ends["nodes"], sent), "received": (ends["nodes"], received)}
    if by_type:
        counted["typed pair"] = _with_group(pairs, ends["groups"]), sent
    for name, (keys, rows) in counted.items():
        counter = DecayedCounter.of(keys[rows], ends["times"][rows], np.array(half_lives))
        for field, values in (counter.timelines._asdict() | {"running": counter.running}).items():
            writer.add(f"{name}/{field}", values)


def _with_group(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return pair_keys(keys, groups.astype(np.int64))


class LogReader:
    """Computes the features of pairs from the events that are strictly before each pair's moment."""

    def __init__(self, counted: CountedLog) -> None:
        self._counted = counted
        self._counter = cache(self._open_counter)
        self._contacts = cache(self._open_contacts)

    def describe(self, pairs: PairEvents) -> tuple[Features, np.ndarray]:
        """Return the features of at least one pair, and a (2, pairs) mask of the ends that have an earlier event."""
        counts = PairCounts.read(
            lambda first, second: self._count("pair", first, pair_keys(first, second), pairs.times),
            lambda nodes: self._count("sent", nodes, nodes, pairs.times),
            lambda nodes: self._count("received", nodes, nodes, pairs.times),
            pairs.sources,
            pairs.targets,
        )
        features: Features = {}
        counts_by_name = counts._asdict()
        if self._counted.by_type:
            keys = _with_group(pair_keys(pairs.sources, pairs.targets), pairs.groups)
            counts_by_name["typed pair"] = self._count("typed pair", pairs.sources, keys, pairs.times)
        for name, each in counts_by_name.items():
            part = HISTORY if name in ("pair", "reverse", "typed pair") else ACTIVITY
            features[part, f"{name}: total"] = each.total
            features[part, f"{name}: time since the last"] = each.since_last
            features[part, f"{name}: time since the first"] = each.since_first
            features |= {(part, f"{name}: decayed {rate}"): values for rate, values in enumerate(each.decayed.T)}
        for name, with_target, with_anyone in (
            ("sent", counts.pair, counts.from_source),
            ("received", counts.reverse, counts.to_source),
        ):
            shares = with_target.decayed / (with_anyone.decayed + np.float32(1e-9))
            features |= {
                (HISTORY, f"share of what the source {name} {rate}"): each for rate, each in enumerate(shares.T)
            }
        source_events = counts.from_source.total + counts.to_source.total
        features[RECENCY] = np.fmin(counts.pair.since_last, counts.reverse.since_last)
        features[SHARE_OF_CONTACTS] = (counts.pair.total + counts.reverse.total) / source_events.clip(1)
        features[HISTORY, "time that an answer has waited"] = counts.pair.since_last - counts.reverse.since_last
        parts = [self._compare_contacts(pairs.take(rows)) for rows in blocks(0, len(pairs.times), 1 << 13)]
        features |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return features, np.stack([source_events, counts.from_target.total + counts.to_target.total]) > 0

    def random_contacts(
        self, nodes: np.ndarray, moments: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Return the other end of a uniformly drawn earlier event of each node, and mark the nodes that have one."""
        draws = random.random(len(nodes))

        def draw(bucket: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            timelines, others = self._contacts(bucket)
            start, stop = timelines.before(nodes[rows], moments[rows])
            return _take(others, start + (draws[rows] * (stop - start)).astype(np.int64)), stop > start

        return self._by_bucket(nodes, draw)

    def _compare_contacts(self, pairs: PairEvents) -> Features:
        """Return features of the recent contacts that the two ends share, which may be newer than the snapshot."""
        source_contacts, source_ages = self._latest_contacts(pairs.sources, pairs.times)
        target_contacts, target_ages = self._latest_contacts(pairs.targets, pairs.times)
        # The shape is (pairs, contacts of the source, contacts of the target). A NaN age marks padding.
        is_shared = source_contacts[:, :, None] == target_contacts[:, None, :]
        is_shared &= np.isfinite(source_ages)[:, :, None] & np.isfinite(target_ages)[:, None, :]
        features: Features = {}
        for name, contacts, ages, other_end, axis in (
            ("source", source_contacts, source_ages, pairs.targets, 2),
            ("target", target_contacts, target_ages, pairs.sources, 1),
        ):
            is_common = is_shared.any(axis=axis)
            is_other_end = (contacts == other_end[:, None]) & np.isfinite(ages)
            features[CONTACTS, f"{name}'s events with them"] = is_common.sum(axis=1)
            features[CONTACTS, f"time since the {name}'s last"] = np.fmin.reduce(np.where(is_common, ages, np.nan), 1)
            features[HISTORY, f"share of the {name}'s latest events"] = is_other_end.mean(axis=1)
            features[HISTORY, f"{name}'s events since"] = np.where(
                is_other_end.any(axis=1), is_other_end.argmax(axis=1), _LATEST_CONTACTS
            )
        return features

    def _latest_contacts(self, nodes: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the other ends of each node's latest events, newest first, and their ages, padded with NaN."""

        def read(bucket: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            timelines, others = self._contacts(bucket)
            start, stop = timelines.before(nodes[rows], moments[rows])
            events = stop[:, None] - 1 - np.arange(_LATEST_CONTACTS)
            ages = moments[rows, None] - _take(timelines.times, events)
            return _take(others, events), np.where(events >= start[:, None], ages, np.nan)

        return self._by_bucket(nodes, read)

    def _count(self, name: str, nodes: np.ndarray, keys: np.ndarray, moments: np.ndarray) -> EventCounts:
        return EventCounts(
            *self._by_bucket(nodes, lambda bucket, rows: self._counter(bucket, name).count(keys[rows], moments[rows]))
        )

    def _by_bucket(self, nodes: np.ndarray, read: Callable[[int, np.ndarray], Columns]) -> tuple[np.ndarray, ...]:
        """Call `read(bucket, positions)` for the nodes of each bucket, and return its columns in the nodes' order."""
        groups = list(positions_by_group(shard_of(nodes, len(self._counted.counters))))
        inverse = np.empty(len(nodes), np.int64)
        inverse[np.concatenate([rows for _, rows in groups])] = np.arange(len(nodes))
        return tuple(
            np.concatenate(column)[inverse] for column in zip(*(read(*group) for group in groups), strict=True)
        )

    def _open_counter(self, bucket: int, name: str) -> DecayedCounter:
        arrays = Bundle(self._counted.counters[bucket], cache=True).arrays(f"{name}/")
        running = arrays.pop("running")
        return DecayedCounter(GroupedTimes(**arrays), running, np.array(self._counted.half_lives))

    def _open_contacts(self, bucket: int) -> tuple[GroupedTimes, np.ndarray]:
        bundle = Bundle(self._counted.log.buckets[bucket], cache=True)
        timelines = GroupedTimes(bundle.array("keys"), bundle.array("starts"), bundle.array("ends/times"))
        return timelines, bundle.array("ends/others")


def _take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the values at these positions. Those that are out of range get some value, which the caller masks."""
    return values.take(positions, mode="clip") if len(values) else np.zeros(positions.shape, values.dtype)
