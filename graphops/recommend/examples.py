"""The ranker's training examples: the candidates of past questions, labelled by whether the entity then had them.

A *question* is one entity at one cutoff. Its *relevant* or *true* items are those that the entity had in the window
after the cutoff.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import node_hash, to_unit
from graphops.io.ids import plain
from graphops.io.vectors import as_lists
from graphops.pairs.counts import pair_keys
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.scaler import Columns, as_matrix
from graphops.recommend.candidates import OWN, POPULAR, Candidates, Proposer, proposals
from graphops.recommend.catalogue import Catalogue
from graphops.recommend.ends import SelfListing
from graphops.recommend.log import Histories, InteractionLog, positions_in
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.tables.joins import Piece, extended, whole
from graphops.tables.scan import ID, is_feature, spelling_of
from graphops.tasks.base import CUTOFF, ENTITY, ITEM, LABEL_TIME
from graphops.tasks.sample import keys_labels_and_times
from graphops.tasks.window_labels import WINDOW_START

# The columns that hold a question's relevant items, and a candidate's features.
TRUTH = "@truth"
FIGURES = "@figures"
# The features by which the two baselines rank.
POPULARITY = POPULAR, "rank"
OWN_COUNT = OWN, "ever"
_NEGATIVE_SAMPLING_RATE = 0.3  # the share of negative candidates that is kept for training; a judgement


@dataclass(frozen=True)
class ListSettings:
    """The length `k` of each list, and whether it holds only items that are `new` to the entity."""

    k: int
    new: bool
    block_columns: Columns = ()  # the questions' columns from feature blocks, which the ranker reads too
    self_listing: SelfListing = "freely"

    def proposer(self, catalogue: Catalogue, among: np.ndarray | None = None) -> Proposer:
        return Proposer(catalogue, self.k, new=self.new, among=among, self_listing=self.self_listing)

    def features(self, candidates: Candidates, questions: pa.Table) -> np.ndarray:
        """Return the ranker's features: those of each candidate, followed by the block columns of its question."""
        return np.hstack([candidates.matrix(), as_matrix(questions, self.block_columns)[candidates.questions]])


def write_examples(
    writer: BundleWriter,
    *,
    questions: Piece,
    events: Piece,
    received: Piece | None,
    catalogues: Sequence[Catalogue],
    settings: ListSettings,
) -> list[list[tuple[str, str]]]:
    """Write one shard's questions and labelled candidates for each cutoff.

    Questions with no relevant item are dropped. The result is a list that holds the list of feature names, or is empty
    if the shard has no examples.
    """
    question_rows = whole(questions)
    is_asked_about = pc.field(ENTITY).isin(question_rows[ID].unique())
    rows = whole(events).filter(is_asked_about)
    log = InteractionLog(rows)
    reverse_log = InteractionLog(whole(received).filter(is_asked_about)) if received else None
    feature_names = []
    for number, catalogue in enumerate(catalogues):
        date = catalogue.moment.date
        at_cutoff = question_rows.filter(pc.equal(question_rows[CUTOFF], date)).sort_by(ID)
        if not len(at_cutoff):
            continue
        window = (at_cutoff[name][0].as_py() for name in (WINDOW_START, LABEL_TIME))
        is_in_window = (log.counts(*window) > 0) & (positions_in(at_cutoff[ID].to_numpy(), log.entities) >= 0)
        relevant = np.flatnonzero(is_in_window & (log.counts(-np.inf, date) == 0) if settings.new else is_in_window)
        relevant = relevant[np.lexsort((log.items[relevant], log.entities[relevant]))]
        entities, starts = np.unique(log.entities[relevant], return_index=True)
        if not len(entities):
            continue
        at_cutoff = at_cutoff.filter(np.isin(at_cutoff[ID].to_numpy(), entities))
        truth = pa.LargeListArray.from_arrays(
            np.append(starts, len(relevant)), plain(rows[spelling_of(ITEM)].take(log.rows[relevant]))
        )
        relevant_pairs = pair_keys(log.entities[relevant], log.items[relevant])
        parts = []
        proposer = settings.proposer(Catalogue(catalogue.ref, catalogue.moment))
        for block, candidates in proposals(proposer, at_cutoff, Histories.before(catalogue.moment, log, reverse_log)):
            keys = block[ID].to_numpy()[candidates.questions]
            pairs = pair_keys(keys, proposer.catalogue["keys"][candidates.items])
            columns = {ID: keys, "item": candidates.items, "pair": pairs, "is true": np.isin(pairs, relevant_pairs)}
            parts.append(pa.table(columns | {FIGURES: as_lists(settings.features(candidates, block))}))
            feature_names = [list(candidates.figures)]
        at_cutoff = at_cutoff.drop_columns(list(filter(is_feature, at_cutoff.column_names)))
        writer.add(f"{number}/questions", extended(at_cutoff, {TRUTH: truth}))
        writer.add(f"{number}/candidates", pa.concat_tables(parts))
    return feature_names


@dataclass(frozen=True)
class DateExamples:
    """All the examples of one cutoff, sorted by entity so that sharding cannot change their order."""

    number: int  # the position of the cutoff's catalogue
    questions: pa.Table
    candidates: pa.Table

    @cached_property
    def owners(self) -> np.ndarray:
        """For each candidate, the row number of its question."""
        return self.questions[ID].to_numpy().searchsorted(self.candidates[ID].to_numpy())

    @cached_property
    def x(self) -> np.ndarray:
        """The feature matrix, with one row for each candidate."""
        figures = plain(self.candidates[FIGURES])
        return figures.flatten().to_numpy().reshape(len(figures), figures.type.list_size)

    @property
    def is_true(self) -> np.ndarray:
        return self.candidates["is true"].to_numpy()

    @property
    def truths(self) -> np.ndarray:
        """Each question's number of relevant items, including those that are not among its candidates."""
        return pc.list_value_length(self.questions[TRUTH]).to_numpy()

    def model_in(self, folds: Folds) -> np.ndarray:
        """Return, for each question, the number of the fold whose model predicts it."""
        return folds.answered_by(keys_labels_and_times(self.questions))

    def to_learn(self, folds: Folds, model: int) -> tuple[np.ndarray, ExampleArrays]:
        """Return the features and labels of the candidates that one model may know, with the negatives subsampled."""
        draws = to_unit(node_hash(self.candidates["pair"].to_numpy(), folds.seed, f"false on {self.number}"))
        question_arrays = keys_labels_and_times(self.questions)
        rows = folds.known_to(question_arrays, model)[self.owners] & (self.is_true | (draws < _NEGATIVE_SAMPLING_RATE))
        candidate_arrays = {name: values[self.owners[rows]] for name, values in question_arrays.items()}
        return self.x[rows], candidate_arrays | {"labels": self.is_true[rows].astype(np.int64)}


def read_examples(shards: Sequence[BundleRef], dates: int) -> Iterator[DateExamples]:
    """Merge the shards' examples, and yield those of each cutoff that has any."""
    bundles = [Bundle(ref) for ref in shards]
    for number in range(dates):
        if with_examples := [bundle for bundle in bundles if f"{number}/questions" in bundle.index]:
            questions, candidates = (
                pa.concat_tables([bundle.table(f"{number}/{name}") for bundle in with_examples]).sort_by(ID)
                for name in ("questions", "candidates")
            )
            yield DateExamples(number, questions, candidates)
