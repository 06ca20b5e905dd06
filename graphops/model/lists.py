"""Recommended lists as tables in the user's own ids: today's lists, and the backtest of past ones.

A *question* is one entity at one cutoff, and its *list* holds the top k items. Open questions are those of today.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import generator
from graphops.io.ids import in_users_type, plain
from graphops.model.answers import id_and_time_columns
from graphops.model.list_features import MODEL, ListFeatures
from graphops.model.list_reasons import candidate_explainer
from graphops.predict.folds import NO_MODEL
from graphops.predict.pipeline import FoldModels
from graphops.predict.reasons import Importance, no_reasons, sample_size
from graphops.recommend.candidates import SOURCES, proposals
from graphops.recommend.catalogue import Catalogue
from graphops.recommend.examples import POPULARITY, TRUTH
from graphops.recommend.log import Histories, InteractionLog, positions_in
from graphops.recommend.reranking import top_k
from graphops.tables.joins import Piece, whole
from graphops.tables.scan import ID


@dataclass(frozen=True)
class Lists:
    """Makes the tables of a list question, from its feature table and its fitted rankers.

    Each listed item gets up to `reasons` reasons, which are chosen from the groups of features in `importance`.
    """

    table: ListFeatures
    models: FoldModels
    id_type: pa.DataType
    item_type: pa.DataType
    reasons: int = 0
    importance: Sequence[Importance] = ()

    @property
    def predictor(self) -> str:
        """The name of the final ranker's predictor."""
        return self.table.head.name_of(self.models.arrays(self.table.folds.count))

    def measure_importance(self) -> list[Importance]:
        """Return the effect of each group of features on the final ranker's scores, at the latest past cutoff."""
        final = self.models.arrays(self.table.folds.count)
        if not (self.table.figures and "typical" in final):
            return []
        *_, latest = self.table.by_cutoff()
        listed, _ = self.table.past_lists(latest, self.models)[MODEL]
        rows = generator(self.table.folds.seed, "importance").permutation(listed)[: sample_size(len(SOURCES))]
        return candidate_explainer(self.table, final, latest.x[rows], list(self.table.figures)).importance()

    def backtest(self) -> Iterator[pa.Table]:
        """Yield the sampled past questions, each with its true items and the list of a ranker that did not see them."""
        for examples in self.table.by_cutoff():
            listed, _ = self.table.past_lists(examples, self.models)[MODEL]
            stored = self.table.catalogues[examples.number]
            catalogue = Catalogue(stored.ref, stored.moment)  # This copy's arrays are freed with it.
            items = in_users_type(catalogue.names.take(examples.candidates["item"].to_numpy()[listed]), self.item_type)
            starts = examples.owners[listed].searchsorted(np.arange(len(examples.questions) + 1))
            truth = plain(examples.questions[TRUTH])
            is_unanswered = pa.array(examples.model_in(self.table.folds) == NO_MODEL)
            label = pa.LargeListArray.from_arrays(truth.offsets, in_users_type(truth.values, self.item_type))
            prediction = pa.LargeListArray.from_arrays(starts, items, mask=is_unanswered)
            yield pa.table(
                id_and_time_columns(examples.questions, self.id_type) | {"label": label, "prediction": prediction}
            )

    def answer(
        self, questions: Piece, events: Piece, received: Piece | None, among: Piece | None, is_listed: np.ndarray
    ) -> Iterator[pa.Table]:
        """Yield the lists of one shard's open questions, and mark their items in `is_listed`.

        `events` are the shard's events, and `received` those that point to its entities. `among` has the ids of the
        only items that may be listed.
        """
        settings = self.table.settings
        catalogue = self.table.today
        model = self.table.folds.model_at(catalogue.moment.date)
        ranker = {} if model == NO_MODEL else self.models.arrays(model)
        allowed = whole(among)[ID].drop_null().to_numpy() if among else None
        proposer = settings.proposer(catalogue, allowed)
        histories = Histories.before(
            catalogue.moment, InteractionLog(whole(events)), InteractionLog(whole(received)) if received else None
        )
        for rows, candidates in proposals(proposer, whole(questions), histories):
            x = settings.features(candidates, rows)
            scores = self.table.head.predict(ranker, x)[:, 0]
            listed, ranks = top_k(candidates.questions, scores, candidates.figures[POPULARITY], settings.k)
            question_of_item = candidates.questions[listed]
            items = candidates.items[listed]
            is_listed[items] = True
            ids_and_times = id_and_time_columns(rows, self.id_type)
            has_no_history = positions_in(histories.own.entities, rows[ID].to_numpy()) < 0
            columns = {
                "id": ids_and_times["id"].take(question_of_item),
                "neighbour": in_users_type(catalogue.names.take(items), self.item_type),
                "rank": pa.array(ranks + 1, pa.int32()),
                "score": scores[listed],
                "time": ids_and_times["time"].take(question_of_item),
                "fallback": has_no_history[question_of_item],
                "reason": pc.take(pa.array(SOURCES), candidates.sources[listed]),
            }
            if self.reasons and "typical" in ranker:
                explainer = candidate_explainer(self.table, ranker, x[listed], list(candidates.figures))
                columns["reasons"] = explainer.reasons(self.importance, self.reasons, scores[listed, None])
            elif self.reasons:
                columns["reasons"] = no_reasons(len(listed))
            yield pa.table(columns)
