"""From past questions to a ranker for each fold, its score, and the lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import in_users_type, plain
from graphops.model.answers import named
from graphops.predict.assessment import Assessment
from graphops.predict.folds import NO_MODEL, Folds, recent_rows
from graphops.predict.reasons import Reason
from graphops.predict.stack import add_arrays
from graphops.recommend.candidates import SOURCES, Proposer, direction, proposals
from graphops.recommend.catalogue import Catalogue
from graphops.recommend.examples import OWN_COUNT, POPULARITY, TRUTH, DateExamples, ListSettings, read_examples
from graphops.recommend.grades import Graded, assess_lists, grade_lists
from graphops.recommend.log import Histories, Log, places_in
from graphops.recommend.ranker import best_of_each, fit_ranker, ranker_scores
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.tables.joins import Piece, whole
from graphops.tables.scan import ID

IS_LISTED = "is listed"


@dataclass(frozen=True)
class PastLists:
    """The examples of all shards."""

    shards: Sequence[BundleRef]
    catalogues: Sequence[Catalogue]
    figures: Sequence[tuple[str, str]]
    settings: ListSettings

    def __iter__(self) -> Iterator[DateExamples]:
        return read_examples(self.shards, len(self.catalogues))

    def fit(self, writer: BundleWriter, folds: Folds, model: int) -> None:
        dates = [each.to_learn(folds, model) for each in self]
        add_arrays(writer, fit_ranker(dates, [direction(*figure) for figure in self.figures], folds.seed))


@dataclass(frozen=True)
class Lists:
    past: PastLists
    folds: Folds
    rankers: Sequence[BundleRef]
    id_type: pa.DataType
    item_type: pa.DataType

    def _listed(self, examples: DateExamples) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By the model, and by each baseline. Own history is filled up with what is popular, as a user would."""
        x, models = examples.x, examples.model_in(self.folds)[examples.owners]
        scores = np.zeros(len(x), np.float32)
        for model in np.unique(models[models != NO_MODEL]).tolist():
            scores[models == model] = ranker_scores(Bundle(self.rankers[model]).arrays(), x[models == model])
        popularity, own = (x[:, self.past.figures.index(name)] for name in (POPULARITY, OWN_COUNT))
        rivals = {"": scores, "popularity": 0 * own} | ({} if self.past.settings.new else {"own_history": own})
        return {
            name: best_of_each(examples.owners, each, popularity, self.past.settings.k) for name, each in rivals.items()
        }

    def assess(self, writer: BundleWriter, open_rows: int, answered: Sequence[BundleRef]) -> Assessment:
        """Each of `answered` has marked the items of its lists."""
        k, scores, rows = self.past.settings.k, dict[str, list[dict[str, np.ndarray]]](), []
        for examples in self.past:
            for name, (listed, ranks) in self._listed(examples).items():
                hits = examples.is_true[listed]
                scores.setdefault(name, []).append(
                    grade_lists(examples.owners[listed][hits], ranks[hits], examples.truths, k)
                )
            found = np.bincount(examples.owners, examples.is_true, len(examples.questions)) / examples.truths
            dates = np.full(len(found), self.past.catalogues[examples.number].moment.date)
            rows.append((examples.model_in(self.folds), examples.questions[ID].to_numpy(), dates, found))
        assessment = Assessment(scores={})
        if rows and (is_scored := np.concatenate([models for models, *_ in rows]) != NO_MODEL).sum() > 1:
            models, keys, asked, found = (np.concatenate(each)[is_scored] for each in zip(*rows, strict=True))
            by_name = {
                name: {score: np.concatenate([part[score] for part in parts])[is_scored] for score in parts[0]}
                for name, parts in scores.items()
            }
            is_recent = recent_rows(models) if self.folds.starts else models >= 0
            assessment = assess_lists(Graded(by_name, keys, asked), is_recent, open_rows, k)
            assessment["candidate_recall"] = float(found[is_recent].mean())
        assessment["model"] = "trees"
        assessment["coverage"] = float(np.any([Bundle(ref).array(IS_LISTED) for ref in answered], axis=0).mean())
        if self.past.figures:
            assessment["importance"] = self._importance()
        return assessment

    def _importance(self) -> list[Reason]:
        gains, groups = Bundle(self.rankers[-1]).array("gains"), np.array([group for group, _ in self.past.figures])
        shares = {
            str(group): float(gains[groups == group].sum() / max(gains.sum(), 1e-30)) for group in dict.fromkeys(groups)
        }
        return [Reason(name=name, effect=shares[name]) for name in sorted(shares, key=shares.__getitem__, reverse=True)]

    def backtest(self) -> Iterator[pa.Table]:
        """The sampled past questions, each with its true items and the list of a model that did not know those."""
        for examples in self.past:
            listed, _ = self._listed(examples)[""]
            catalogue = self.past.catalogues[examples.number]
            items = Catalogue(catalogue.ref, catalogue.moment).names.take(
                examples.candidates["item"].to_numpy()[listed]
            )
            starts = examples.owners[listed].searchsorted(np.arange(len(examples.questions) + 1))
            truth, is_unanswered = plain(examples.questions[TRUTH]), pa.array(examples.model_in(self.folds) == NO_MODEL)
            label = pa.LargeListArray.from_arrays(truth.offsets, in_users_type(truth.values, self.item_type))
            prediction = pa.LargeListArray.from_arrays(starts, in_users_type(items, self.item_type), mask=is_unanswered)
            yield pa.table(named(examples.questions, self.id_type) | {"label": label, "prediction": prediction})

    def answer(
        self,
        questions: Piece,
        events: Piece,
        received: Piece | None,
        catalogue: Catalogue,
        among: Piece | None,
        is_listed: np.ndarray,
    ) -> Iterator[pa.Table]:
        """The open questions of one shard. It marks the items in `is_listed`."""
        settings, starts = self.past.settings, self.folds.starts
        model = int(np.searchsorted(starts, catalogue.moment.date, "right")) - 1 if starts else self.folds.count
        ranker = {} if model == NO_MODEL else Bundle(self.rankers[model]).arrays()  # it knows no later answer
        allowed = whole(among)[ID].drop_null().to_numpy() if among else None
        proposer = Proposer(catalogue, settings.k, new=settings.new, among=allowed)
        histories = Histories.before(catalogue.moment, Log(whole(events)), Log(whole(received)) if received else None)
        for rows, found in proposals(proposer, whole(questions), histories):
            scores = ranker_scores(ranker, found.matrix())
            listed, ranks = best_of_each(found.questions, scores, found.figures[POPULARITY], settings.k)
            who, is_listed[found.items[listed]] = found.questions[listed], True
            own = {name: values.take(who) for name, values in named(rows, self.id_type).items()}
            columns = {
                "id": own["id"],
                "neighbour": in_users_type(catalogue.names.take(found.items[listed]), self.item_type),
            }
            columns |= {"rank": pa.array(ranks + 1, pa.int32()), "score": scores[listed], "time": own["time"]}
            columns["fallback"] = (places_in(histories.own.entities, rows[ID].to_numpy()) < 0)[who]
            yield pa.table(columns | {"reason": pc.take(pa.array(SOURCES), found.sources[listed])})
