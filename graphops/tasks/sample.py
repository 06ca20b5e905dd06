"""Samples the examples that models are trained and tested on, so that they fit in the memory of one worker.

An example is called a question, and one without a label is open. Questions are chosen by a hash of their entity and
cutoff, so the sample does not depend on the sharding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import TEST, TRAIN, VALID, is_labelled
from graphops.hashing import mix, node_hash, to_unit
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import WEEK
from graphops.tables.features import Feature, features_in
from graphops.tables.joins import ORDER, Joins, Piece, Rows, chunked, extended
from graphops.tables.scan import ID, TIME
from graphops.tasks.base import CUTOFF, IS_FALLBACK, IS_OUTPUT, LABEL_TIME, SPLIT, Questions, labels_of

# What each question is used for. A probe is an unlabelled row that describes an entity for the leakage checks.
ROLE = "@role"
NOT_SAMPLED, TO_TRAIN, TO_TEST, OPEN, PROBE = range(5)
REFERENCE_DATES = 3  # The number of earlier dates with which a possible export date is compared.
IS_PROBED = "@is probed"  # A task may add this column to choose the entities that get probes.
IS_EXTRA = "@is extra"  # It marks questions that are unlike the open ones, and are used only for training.
CLUSTER = "@cluster"  # Questions with the same value have correlated errors, as the students of one course do.
_RANDOM_RANK = "@draw"  # A hash between 0 and 1, which decides the sampling and the order.
_PROBE_NUMBER = "@probe number"  # The position of a probe's time in `probe_times`.
_QUARTER = 13 * WEEK
# These limits on the rows that the leakage checks read are judgements.
_MAX_OPEN_QUESTIONS = 4000
_MAX_PROBED_ENTITIES = 3000


@dataclass(frozen=True)
class Counts:
    """The number of questions of each kind before sampling, and the number of distinct entities."""

    questions: int
    outputs: int
    labelled: int
    to_learn: int
    to_test: int
    open: int
    entities: int


@dataclass(frozen=True)
class QuestionSample:
    """The sampled questions in memory, with their roles, labels and features."""

    rows: pa.Table

    @staticmethod
    def load(piece: Piece, is_wanted: Callable[["QuestionSample"], np.ndarray] | None = None) -> "QuestionSample":
        """Read the rows that `is_wanted` marks, in a random order that does not depend on the sharding.

        By default, all rows are read except those marked `IS_EXTRA`.
        """
        stored = QuestionSample(chunked(list(piece())))
        order = pc.sort_indices(stored.rows, [(_RANDOM_RANK, "ascending"), (ORDER, "ascending")]).to_numpy()
        is_read = is_wanted(stored) if is_wanted else ~stored.is_extra
        return stored.take(order[is_read[order]])

    @property
    def is_extra(self) -> np.ndarray:
        return self.rows[IS_EXTRA].to_numpy() if IS_EXTRA in self.rows.column_names else np.zeros(len(self), bool)

    def has_role(self, *roles: int) -> np.ndarray:
        return np.isin(self.rows[ROLE].to_numpy(), roles)

    def having(self, *roles: int) -> "QuestionSample":
        """Return the questions that have one of those roles."""
        return self.take(self.has_role(*roles))

    @property
    def probe_numbers(self) -> np.ndarray:
        return self.rows[_PROBE_NUMBER].to_numpy()

    def take(self, rows: np.ndarray) -> "QuestionSample":
        """Return the questions at some positions, or those that a boolean mask marks."""
        if rows.dtype != bool:
            return QuestionSample(self.rows.take(rows))
        return self if rows.all() else QuestionSample(self.rows.filter(rows))

    def latest_of_each_entity(self, most: int) -> "QuestionSample":
        """Return each entity's latest question, for at most `most` entities, preferring the latest cutoffs."""
        by_time = np.argsort(-self.known["asked"], kind="stable")
        firsts = np.sort(np.unique(self.known["keys"][by_time], return_index=True)[1])
        return self.take(np.sort(by_time[firsts[:most]]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def features(self) -> dict[str, Feature]:
        """The record of each feature column, in the order of their names."""
        return dict(sorted(features_in(self.rows).items()))

    @cached_property
    def known(self) -> dict[str, np.ndarray]:
        """The entity keys, labels and times of the questions, as `keys_labels_and_times` returns them."""
        return keys_labels_and_times(self.rows)


def keys_labels_and_times(rows: pa.Table) -> dict[str, np.ndarray]:
    """Return the questions' entity keys, labels and times, in the form that `Folds` takes."""
    times = {"asked": rows[CUTOFF].to_numpy(), "known": rows[LABEL_TIME].to_numpy()}
    return {"keys": rows[ID].to_numpy().view(np.uint64), "labels": labels_of(rows), **times}


def is_trainable(rows: pa.Table) -> np.ndarray:
    """Return a mask of the questions that have a label and are in the training or validation split."""
    return is_labelled(labels_of(rows)) & np.isin(rows[SPLIT].to_numpy(), (TRAIN, VALID))


def choose_sample(
    joins: Joins, questions: Questions, most: int, seed: int, learnt_until: float | None
) -> Plan[tuple[Rows, Counts]]:
    """Return the questions with their roles, and their counts. About `most` are sampled to train, and as many to test.

    A saved model is tested on all labels that became known after `learnt_until`. For a new model, probes are added for
    the leakage checks.
    """
    rows = questions.rows.map(partial(with_roles, seed=seed, learnt_until=learnt_until))
    counts = Counts(*np.sum((yield from joins.each(rows, _count)), axis=0).tolist())
    has_probes = learnt_until is None and questions.target is not None
    wanted = np.array([0, most, most, _MAX_OPEN_QUESTIONS, _MAX_PROBED_ENTITIES * has_probes])  # One for each role.
    sampling_rates = wanted / np.maximum([1, counts.to_learn, counts.to_test, counts.open, counts.entities], 1)
    pieces = (
        partial(_sample_and_add_probes, piece, sampling_rates, probe_times(questions), seed) for piece in rows.pieces
    )
    return Rows(tuple(pieces), rows.size, rows.by), counts


def probe_times(questions: Questions) -> list[float]:
    """Return each time at which the tables may have been exported, followed by its `REFERENCE_DATES` earlier dates.

    Two of those lie shortly before it, and the third lies far back. They are a whole number of weeks away, so that
    weekly seasonality affects them all alike. The exact distances are judgements.
    """
    has_later_rows = np.nextafter(questions.until, np.inf) < questions.end
    times = []
    for end in [questions.until, questions.end] if has_later_rows else [questions.until]:
        history = max(end - questions.start, 0)
        window = questions.window.length.usual_length if questions.window else 0
        step = min(history / 8, max(window, _QUARTER)) if questions.is_dated else history / 8
        offsets = np.array([0, step, 2 * step, 0.4 * history])
        if questions.is_dated and step >= WEEK:
            offsets = np.round(offsets / WEEK) * WEEK
        times += (end - offsets).tolist()
    return times


def in_sample(rows: pa.Table) -> pa.Table:
    """Return only the sampled questions."""
    return rows.filter(pc.not_equal(rows[ROLE], NOT_SAMPLED))


def all_to_test(rows: pa.Table) -> pa.Table:
    """Give the role `TO_TEST` to the questions outside the sample, so that they are predicted too."""
    roles = rows[ROLE].to_numpy()
    return extended(rows, {ROLE: np.where(roles == NOT_SAMPLED, TO_TEST, roles).astype(np.int8)})


def with_roles(rows: pa.Table, *, seed: int, learnt_until: float | None) -> pa.Table:
    """Add each question's role before sampling, and the hash by which it is sampled."""
    known = keys_labels_and_times(rows)
    has_label = is_labelled(known["labels"])
    is_learnt = is_trainable(rows)
    is_test = has_label & (rows[SPLIT].to_numpy() == TEST)
    if learnt_until is not None:
        is_test = has_label & (is_test | (known["known"] > learnt_until))
        is_learnt = np.zeros(len(rows), bool)
    is_open = ~has_label & ~rows[IS_FALLBACK].to_numpy()
    roles = np.select(
        [is_learnt, is_test, is_open], list(np.array([TO_TRAIN, TO_TEST, OPEN], np.int8)), np.int8(NOT_SAMPLED)
    )
    draws = to_unit(node_hash(known["keys"] ^ mix(known["asked"].view(np.uint64)), seed, "questions"))
    return extended(rows, {ROLE: roles, _RANDOM_RANK: draws})


def _count(writer: BundleWriter, piece: Piece) -> list[int]:
    """Count the questions of one shard, in the order of the fields of `Counts`."""
    roles = np.zeros(PROBE, np.int64)
    outputs = 0
    labelled = 0
    entities = pa.array([], pa.int64())
    for rows in piece():
        roles += np.bincount(rows[ROLE].to_numpy(), minlength=PROBE)
        outputs += int(rows[IS_OUTPUT].to_numpy().sum())
        labelled += int(is_labelled(labels_of(rows)).sum())
        entities = pa.chunked_array([entities, *rows[ID].chunks]).unique()
    return [int(roles.sum()), outputs, labelled, *roles[1:].tolist(), len(entities)]


def _sample_and_add_probes(
    piece: Piece, sampling_rates: np.ndarray, times: list[float], seed: int
) -> Iterator[pa.Table]:
    """Mark the questions that are not sampled, and add a probe at each of the `times` for some entities."""
    probed = np.empty(0, np.int64)
    for rows in piece():
        roles = rows[ROLE].to_numpy()
        roles = np.where(rows[_RANDOM_RANK].to_numpy() < sampling_rates[roles], roles, NOT_SAMPLED).astype(np.int8)
        keys = rows[ID].to_numpy()
        draws = to_unit(node_hash(keys.view(np.uint64), seed, "probes"))
        is_chosen = rows[IS_PROBED].to_numpy() if IS_PROBED in rows.column_names else draws < sampling_rates[PROBE]
        chosen = np.flatnonzero(is_chosen)
        first_rows = chosen[np.unique(keys[chosen], return_index=True)[1]]
        first_rows = first_rows[~np.isin(keys[first_rows], probed)]
        probed = np.append(probed, keys[first_rows])
        count = len(first_rows)
        probe_columns = {
            ROLE: np.full(count, PROBE, np.int8),
            IS_OUTPUT: np.zeros(count, bool),
            _RANDOM_RANK: draws[first_rows],
        }
        probe_columns |= {IS_EXTRA: np.zeros(count, bool)} if IS_EXTRA in rows.column_names else {}
        probes = extended(rows.take(first_rows), probe_columns)
        parts = [extended(rows, {ROLE: roles, _PROBE_NUMBER: np.zeros(len(rows), np.int8)})]
        for number, time in enumerate(times):
            moment = {TIME: np.full(count, time), CUTOFF: np.full(count, np.nextafter(time, np.inf))}
            parts.append(extended(probes, moment | {_PROBE_NUMBER: np.full(count, number, np.int8)}))
        yield pa.concat_tables(parts)
