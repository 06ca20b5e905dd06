"""Runs the leakage checks for timed questions, and decides which features are dropped.

A timed question is an entity at a cutoff. The checks read a sample of them with their features, and blame each leaky
feature on an `Origin`: the user's column, or whole table, that it is made from. Every feature from it is dropped.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from graphops.errors import InputError
from graphops.leaks.collider import effects_of_events
from graphops.leaks.empty_entities import columns_that_reveal_activity
from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.fixed import fixed_origins, how_to_keep
from graphops.leaks.open_questions import shifts_on_open_questions
from graphops.leaks.summaries import summaries_of_events
from graphops.leaks.thresholds import LEAST_EXPLAINED, LEAST_ROWS
from graphops.leaks.unproven import unproven_gains
from graphops.leaks.vanished import vanished_values
from graphops.tables.dataset import Dataset
from graphops.tables.features import Feature, Origin
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tasks.sample import TO_TEST, TO_TRAIN, QuestionSample
from graphops.tasks.window_target import Window


def reasons_for(findings: list[Finding], dataset: Dataset) -> dict[str, str]:
    """Return a message for each dropped column: the first evidence against it, and how to keep it."""
    messages: dict[str, str] = {}
    for origin, evidence in findings:
        messages.setdefault(str(origin), ". ".join(filter(None, [evidence, how_to_keep(origin, dataset)])))
    return messages


def known_to_change(dataset: Dataset, of: str) -> list[Finding]:
    """Return the columns of the entity table `of` that are already known to be overwritten."""
    return [Finding(Origin(of, column), evidence) for column, evidence in dataset.tables[of].mutable.items()]


@dataclass(frozen=True)
class LeakageChecks:
    """Runs the leakage checks for one task.

    Attributes:
        dataset: The linked tables.
        of: The name of the entity table.
        vouched: The columns of the label table that the job declares to be known at the cutoff.
        window: How the labels were computed from events, or None if the user supplied them.
        narrowed: The columns by which the open questions alone were chosen. Their values are bound to differ there.
    """

    dataset: Dataset
    of: str
    vouched: frozenset[str]
    window: Window | None
    narrowed: frozenset[Origin] = frozenset()

    def find_leaks(self, sample: QuestionSample, probes: QuestionSample) -> dict[str, str]:
        """Return the user's columns to drop, each with the evidence against it.

        Raises:
            InputError: If the labels are not final, or a predictive column cannot be checked.
        """
        trusted = fixed_origins(self.dataset) | {Origin(QUESTION_COLUMNS, column) for column in self.vouched}
        trusted |= {Origin(name, None) for name in self._tables_with_trusted_rows()}

        def blame(feature: Feature) -> Origin | None:
            origin = self._origin_of(feature)
            return None if origin in trusted else origin

        findings = known_to_change(self.dataset, self.of)
        if sample.has_role(TO_TRAIN, TO_TEST).any():
            findings += self.findings(Evidence.of(sample, probes, blame).without({each.origin for each in findings}))
        return reasons_for(findings, self.dataset)

    def is_made_from(self, left_out: Set[str], feature: Feature) -> bool:
        """Return whether a feature reads any of the columns or tables that `find_leaks` named."""
        if feature.relative_to and str(Origin(self.of, feature.relative_to)) in left_out:
            return True
        origin = self._origin_of(feature)
        return origin is not None and not left_out.isdisjoint([str(origin), str(origin._replace(column=None))])

    def findings(self, evidence: Evidence) -> list[Finding]:
        """Run the checks in turn, each without the columns that the earlier ones found, and return all findings."""
        window = self.window
        label_columns = [Origin(window.column[0], column) for column in window.deciding] if window else []
        label_columns += window.parent_columns if window else ()
        found = list(vanished_values(evidence, label_columns))
        self._refuse_overwritten_parents(found)
        if window and window.settles is None:
            _refuse_unsettled_labels([finding for finding in found if finding.origin in label_columns])
        _refuse_unchecked_columns(evidence)
        is_same_population = window is not None and window.statistic in ("count", "sum", "distinct")

        def compare_with_open(evidence: Evidence) -> Iterator[Finding]:
            shifts = shifts_on_open_questions(evidence, is_same_population=is_same_population)
            return (finding for finding in shifts if finding.origin not in self.narrowed)

        # The target column is what is being predicted, so a shift in its level is a real change rather than a leak.
        target = Origin(*window.column) if window else None
        for check in (
            summaries_of_events,
            columns_that_reveal_activity,
            effects_of_events,
            compare_with_open,
            unproven_gains,
        ):
            evidence = evidence.without({finding.origin for finding in found})
            found += [finding for finding in check(evidence) if finding.origin != target]
        self._refuse_overwritten_parents(found)
        return found

    def _refuse_overwritten_parents(self, findings: list[Finding]) -> None:
        """Raise an error if the labels depend on an overwritten column, such as a customer's current `status`.

        Waiting does not help here, because such a column never becomes final.
        """
        for origin, evidence in findings:
            is_snapshot = origin.table == self.of or origin.table not in self.dataset.timed
            if self.window and origin in self.window.parent_columns and is_snapshot:
                advice = "To choose entities by today's value, use question.only. " * (origin.table == self.of)
                raise InputError(
                    f"the answer depends on {origin}, and {evidence}. Past answers would be made from its later "
                    f"values. {advice}{how_to_keep(origin, self.dataset)}"
                )

    def _tables_with_trusted_rows(self) -> list[str]:
        """Return the tables whose row counts and times are not checked. Rows of other tables may be linked late."""
        if self.window:
            return [self.window.column[0], *self.window.route]
        return [name for name, table in self.dataset.tables.items() if table.clock]

    def _origin_of(self, feature: Feature) -> Origin | None:
        """Return the user's column through which a feature could leak.

        An entity's link to a timed row may be overwritten. Everything that is read through it then leaks, so the link
        is returned in place of the column that was read.
        """
        link = self.dataset.tables[self.of].links.get(feature.path[0]) if feature.path else None
        if link and feature.origin and not feature.is_dated and self.dataset.tables[link.parent].clock:
            return Origin(self.of, feature.path[0])
        return feature.origin


def _refuse_unsettled_labels(findings: list[Finding]) -> None:
    """Raise an error if a column behind the labels looks different in the newest rows.

    The data cannot show whether its values are filled in late or have really changed, so the user must say.
    """
    for origin, evidence in findings:
        raise InputError(
            f"the answer depends on {origin}, and {evidence}. If it changes after a row's time, set question.settles "
            "to how long that can take, such as 30d. If it is final at once, set that to 0"
        )


def _refuse_unchecked_columns(evidence: Evidence) -> None:
    """Raise an error if a column of the label table is predictive, and there are too few open questions to check it.

    Only open questions can show whether such a column is known before the label is.
    """
    for column, origin in evidence.suspects.items() if len(evidence.open) < LEAST_ROWS else ():
        if origin.table == QUESTION_COLUMNS and evidence.explained_share(column) >= LEAST_EXPLAINED:
            raise InputError(
                f"graph.labels: the column {origin.column!r} predicts the label, and no open question shows whether it "
                f"is known beforehand. If it is, set graph.labels.kinds.{origin.column} to its kind, such as number, "
                "and otherwise to ignore"
            )
