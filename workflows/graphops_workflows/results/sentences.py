"""The sentences about predictions that the terminal, the report and `explain` have in common."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from graphops.predict.assessment import BASELINE_NAMES, Assessment, listed
from graphops.predict.reasons import EffectCurve, Importance, RowReason
from graphops.scoring.estimate import Estimate
from graphops.scoring.titles import score_title
from graphops_workflows.results.document import Document, OutputSummary

_MAIN_FEATURES = 3
_LARGE_GAP = 0.05  # A model this far below a baseline is called behind it, however noisy its score. It is a judgement.


class ReasonText(NamedTuple):
    """A reason in words. `value` and `typical` are empty where no single value stands for it."""

    name: str
    value: str
    typical: str
    raises: bool
    effect: str  # its size, without a sign

    @property
    def sentence(self) -> str:
        facts = f": {self.value}" * bool(self.value) + f" ({self.typical})" * bool(self.typical)
        return f"{self.name}{facts}. This {'raises' if self.raises else 'lowers'} it by {self.effect}."


def capitalised(text: str) -> str:
    """Start a heading with a capital. Names of features stay as they are, so that they can be searched for."""
    return text[:1].upper() + text[1:]


def number_text(value: float) -> str:
    """Format a number with about three significant digits, and without an exponent unless it is tiny."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value + 0.0:.3g}"


def percent_text(share: float) -> str:
    """Format a share, so that one which is not exactly 0 or 1 never reads as 0% or 100%."""
    distance = min(share, 1 - share)
    if 0 < distance < 0.0005:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < distance < 0.02 else f"{share:.0%}"


def predicts_probabilities(output: Assessment) -> bool:
    """Return whether the effects of this output's reasons are changes in a probability."""
    return output.get("predicts") in ("classes", "multilabel")


def effect_text(effect: float, output: Assessment) -> str:
    """Format the size of an effect, in percentage points for a probability."""
    if not predicts_probabilities(output):
        return number_text(abs(effect))
    points = 100 * abs(effect)
    return "under 0.1 points" if points < 0.05 else f"{points:.{1 if points < 9.95 else 0}f} points"


def value_text(value: float, curve: EffectCurve | None) -> str:
    """Format a feature's value in the way that its curve asks for."""
    form = curve.get("format") if curve else None
    if form == "flag":
        return "yes" if value else "no"
    return percent_text(value) if form == "share" else number_text(value)


def find_feature(output: Assessment, name: str) -> tuple[Importance | None, EffectCurve | None]:
    """Return the group that a reason with this name refers to, and the curve of its feature if it names one."""
    groups = output.get("importance", ())
    curves = ((group, curve) for group in groups for curve in group.get("features", ()) if curve["name"] == name)
    return next(curves, (next((group for group in groups if group["name"] == name), None), None))


def reason_text(reason: RowReason, output: Assessment) -> ReasonText:
    """Format one entry of the column `reasons`, in the units that the output's `importance` gives for its feature."""
    curve = find_feature(output, reason["name"])[1]
    value = ""
    typical = ""
    if reason.get("value") is not None:
        value = value_text(reason["value"] or 0, curve)
    if (usual := reason.get("typical")) is not None:
        value = value or "none"
        is_flag = curve is not None and curve.get("format") == "flag"
        typical = f"yes for {percent_text(usual)} of all" if is_flag else f"typical: {value_text(usual, curve)}"
    return ReasonText(reason["name"], value, typical, reason["effect"] > 0, effect_text(reason["effect"], output))


def entities_of(document: Document) -> str:
    """Return the plural noun for what gets a prediction, such as "customers"."""
    if question := document.get("question"):
        return question["of"]
    return (document["job"]["graph"].get("labels") or {}).get("of") or "nodes"


def positive_text(output: Assessment) -> str:
    """Return what the positive class is called in a sentence."""
    positive = output.get("positive_class", True)
    return "yes" if positive is True else f"“{positive}”"


def effect_subject(output: Assessment) -> str:
    """Return the quantity that the effects of this output's reasons are measured on."""
    if "positive_class" in output:
        return f"the probability of {positive_text(output)}"
    if "coverage" in output:
        return "an item's ranking score"
    return "the probability of the likeliest class" if predicts_probabilities(output) else "the prediction"


def shortfall(assessment: Assessment) -> str | None:
    """Return the sentence to show first if the model does not clearly beat every baseline."""
    beats = assessment.get("beats", {})
    if beats.get("shares") is False:
        return "The model is no better than the constant baseline, so do not act on it."
    rivals = [name for name, is_beaten in beats.items() if not is_beaten]
    if ahead := [BASELINE_NAMES[name] for name in rivals if _is_behind(assessment, name)]:
        return f"The model scores worse than {listed(ahead)}."
    if rivals:
        return f"The model has no clear lead over {' or '.join(BASELINE_NAMES[name] for name in rivals)}."
    return None


def _is_behind(assessment: Assessment, baseline: str) -> bool:
    """Return whether the headline score is below a baseline's by more than its standard error, or by a large gap."""
    headline = assessment["headline"]
    own = assessment["scores"][headline]
    other = assessment["baseline"][baseline][headline]
    if own["value"] is None or other["value"] is None:
        return False
    return other["value"] - own["value"] > min(own["stderr"] or 0, _LARGE_GAP)


def prediction_summary(output: OutputSummary, entities: str) -> str | None:
    """Say in a sentence what is predicted for the rows without a label."""
    if not (highlights := output.get("highlights")):
        return None
    rows = f"{highlights['rows']:,} {entities}"
    if "positives" in highlights:
        is_for_rare = output["threshold"] != 0.5 and "expected_profit" not in highlights
        reason = ", because one class is rare" if is_for_rare else ""
        return (
            f"The prediction is {positive_text(output)} for {highlights['positives']:,} of {rows}. "
            f"The threshold is a probability of {output['threshold']:.3f}{reason}."
        )
    if output.get("predicts") == "real":
        mean = number_text(highlights["total"] / highlights["rows"])
        return f"The predictions for {rows} have a mean of {mean}, and add up to {number_text(highlights['total'])}."
    return None


def decision_summary(output: OutputSummary) -> Iterator[str]:
    """Yield sentences on what acting on the predictions catches, and what it earns."""
    if top := output.get("top_tenth"):
        yield (
            f"Top 10% by score: precision {percent_text(top['precision'])}, recall {percent_text(top['recall'])}. "
            f"The base rate is {percent_text(top['base_rate'])}."
        )
    if past := output.get("payoff"):
        yield (
            f"With a gain of {past['gain']:,.10g} and a cost of {past['cost']:,.10g}, "
            f"acting on {past['acted_on']:,} of the {past['rows']:,} past cases "
            f"would have made a profit of {number_text(past['profit'])}. "
            f"Acting on all of them would have made {number_text(past['profit_of_acting_on_all'])}."
        )
    if (expected := output.get("highlights", {}).get("expected_profit")) is not None:
        yield f"The expected profit of acting on the new predictions is {number_text(expected)}."
    if "candidate_recall" in output:
        yield (
            f"The candidates included {percent_text(output['candidate_recall'])} of the true items, and "
            f"{percent_text(output['coverage'])} of all items appear in some list."
        )


def score_table(output: Assessment) -> list[list[str]]:
    """Return a header and a row for each score, with the model's value and each baseline's. Unscored, it is empty."""
    baselines = output.get("baseline", {})
    intervals = cast(dict[str, list[float]], output.get("intervals", {}))
    rows = [["Score", "The model", *(capitalised(BASELINE_NAMES[name]) for name in baselines)]]
    for key, score in sorted(output["scores"].items(), key=lambda item: item[0] != output["headline"]):
        cells = [Estimate.from_json(each[key]).text(4) for each in (output["scores"], *baselines.values())]
        if key in intervals and (intervals[key][0] == 0 or intervals[key][1] == 1):
            cells[0] = f"{score['value']:.4f} ({intervals[key][0]:.4f} to {intervals[key][1]:.4f})"
        rows.append([capitalised(score_title(key, score)), *cells])
    return rows if output["scores"] else []


def main_features(output: OutputSummary) -> str | None:
    """Name the most important features in a sentence."""
    names = [group["name"] for group in output.get("importance", ())[:_MAIN_FEATURES]]
    return f"The most important features are: {'; '.join(names)}." if names else None
