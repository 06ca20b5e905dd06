"""Runs the leakage checks for timed questions, and decides which features are left out."""

from collections.abc import Set
from dataclasses import dataclass
from functools import partial

from graphops.errors import InputError
from graphops.leaks.collider import effects_of_events
from graphops.leaks.empty_entities import never_empty
from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.fixed import fixed_origins, how_to_keep
from graphops.leaks.open_questions import unlike_the_answered
from graphops.leaks.summaries import summaries_of_events
from graphops.leaks.thresholds import LEAST_EXPLAINED, LEAST_ROWS
from graphops.leaks.unproven import unproven_gains
from graphops.leaks.vanished import vanished_values
from graphops.tables.dataset import Dataset
from graphops.tables.features import Feature, Origin
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tasks.sample import Sample
from graphops.tasks.window_target import Window


def reasons_for(findings: list[Finding], dataset: Dataset) -> dict[str, str]:
    """Return the first evidence against each column, with the advice that brings the column back."""
    found: dict[str, str] = {}
    for origin, evidence in findings:
        found.setdefault(str(origin), ". ".join(filter(None, [evidence, how_to_keep(origin, dataset)])))
    return found


def known_to_change(dataset: Dataset, of: str) -> list[Finding]:
    return [Finding(Origin(of, column), evidence) for column, evidence in dataset.tables[of].mutable.items()]


@dataclass(frozen=True)
class Guard:
    """The leakage checks for one task.

    Attributes:
        dataset: The data set.
        of: The table of the entities.
        vouched: The columns of a label table that the job states are known when a question is asked.
        window: How the labels were made from events. None if the user gave them.
    """

    dataset: Dataset
    of: str
    vouched: frozenset[str]
    window: Window | None

    def find_leaks(self, sample: Sample) -> dict[str, str]:
        """Return the user's columns to leave out, each with the evidence.

        Refuse labels that are not final, and columns that cannot be checked.
        """
        trusted = fixed_origins(self.dataset) | {Origin(QUESTION_COLUMNS, column) for column in self.vouched}
        trusted |= {Origin(name, None) for name in self._tables_with_trusted_rows()}

        def blame(feature: Feature) -> Origin | None:
            origin = self._origin_of(feature)
            return None if origin in trusted else origin

        findings = known_to_change(self.dataset, self.of)
        if len(sample.having_labels()):
            findings += self.findings(Evidence.of(sample, blame).without({each.origin for each in findings}))
        return reasons_for(findings, self.dataset)

    def is_made_from(self, left_out: Set[str], feature: Feature) -> bool:
        """Return whether a feature reads any of the columns or tables that `find_leaks` named."""
        if feature.relative_to and str(Origin(self.of, feature.relative_to)) in left_out:
            return True
        origin = self._origin_of(feature)
        return origin is not None and not left_out.isdisjoint([str(origin), str(origin._replace(column=None))])

    def findings(self, evidence: Evidence) -> list[Finding]:
        window = self.window
        deciding = [Origin(window.column[0], column) for column in window.deciding] if window else []
        deciding += window.parent_columns if window else ()
        found = list(vanished_values(evidence, deciding))
        self._refuse_overwritten_parents(found)
        if window and window.settles is None:
            _refuse_unsettled_labels([finding for finding in found if finding.origin in deciding])
        _refuse_unchecked_columns(evidence)
        is_same_population = window is not None and window.statistic in ("count", "sum", "distinct")
        compare = partial(unlike_the_answered, is_same_population=is_same_population)
        # The target's own column is what is asked about, so a shift in its level is news and no leak.
        target = Origin(*window.column) if window else None
        for check in (summaries_of_events, never_empty, effects_of_events, compare, unproven_gains):
            evidence = evidence.without({finding.origin for finding in found})
            found += [finding for finding in check(evidence) if finding.origin != target]
        self._refuse_overwritten_parents(found)
        return found

    def _refuse_overwritten_parents(self, findings: list[Finding]) -> None:
        """Refuse labels that are made from a snapshot, such as a customer's `status`. No wait makes that final."""
        for origin, evidence in findings:
            is_snapshot = origin.table == self.of or origin.table not in self.dataset.timed
            if self.window and origin in self.window.parent_columns and is_snapshot:
                advice = "To choose entities by today's value, use question.only. " * (origin.table == self.of)
                raise InputError(
                    f"the answer depends on {origin}, and {evidence}. Past answers would be made from its later "
                    f"values. {advice}{how_to_keep(origin, self.dataset)}"
                )

    def _tables_with_trusted_rows(self) -> list[str]:
        """The count and the times of these tables' rows are not checked. Other rows might get their link later."""
        if self.window:
            return [self.window.column[0], *self.window.route]
        return [name for name, table in self.dataset.tables.items() if table.clock]

    def _origin_of(self, feature: Feature) -> Origin | None:
        """An entity's link to a timed row may be overwritten, and then all that is read through it leaks."""
        link = self.dataset.tables[self.of].links.get(feature.path[0]) if feature.path else None
        if link and feature.origin and not feature.is_dated and self.dataset.tables[link.parent].clock:
            return Origin(self.of, feature.path[0])
        return feature.origin


def _refuse_unsettled_labels(findings: list[Finding]) -> None:
    """The rows do not show whether such a column has yet to settle, or has really changed."""
    for origin, evidence in findings:
        raise InputError(
            f"the answer depends on {origin}, and {evidence}. If it changes after a row's time, set question.settles "
            "to how long that can take, such as 30d. If it is final at once, set that to 0"
        )


def _refuse_unchecked_columns(evidence: Evidence) -> None:
    """Only open questions can show whether a column of the label table is known before the answer."""
    for column, origin in evidence.suspects.items() if len(evidence.open) < LEAST_ROWS else ():
        if origin.table == QUESTION_COLUMNS and evidence.explained_share(column) >= LEAST_EXPLAINED:
            raise InputError(
                f"graph.labels: the column {origin.column!r} predicts the label, and no open question shows whether it "
                f"is known beforehand. If it is, set graph.labels.kinds.{origin.column} to its kind, such as number, "
                "and otherwise to ignore"
            )
