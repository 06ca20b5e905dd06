"""What the report shows of an output's predictions, for timed questions and for node labels alike."""

from collections.abc import Iterator
from typing import NamedTuple

from graphops.predict.assessment import BASELINE_NAMES, TopRow, measure_of
from graphops.predict.reasons import EffectCurve, Importance
from graphops_workflows.report.charts import Chart, Point, line_chart
from graphops_workflows.results.document import OutputSummary
from graphops_workflows.results.sentences import (
    ReasonText,
    effect_subject,
    effect_text,
    number_text,
    percent_text,
    positive_text,
    predicts_probabilities,
    reason_text,
    value_text,
)

# How many groups of features get a bar and a chart, and how many categories of one get a bar. All are judgements.
_RANKED_GROUPS = 12
_CHARTED_GROUPS = 6
_SHOWN_CATEGORIES = 8
_LEAST_CHARTED_SHARE = 0.1  # A group is charted only if it has this share of the most important group's effect.
_PERCENT_TICKS = {share / 100: f"{share}%" for share in range(0, 101, 20)}

Bar = tuple[str, float, str]  # its label, its length, and its value as text


class HeadlineFigure(NamedTuple):
    """A number that is shown prominently at the top of the report, with a caption that says what it means."""

    figure: str
    meaning: str


class RankedRow(NamedTuple):
    """One of the entities with the highest scores."""

    id: str
    score: str
    reasons: list[ReasonText]


class CategoryEffects(NamedTuple):
    """The mean effect of each of the most common categories of a column."""

    title: str
    bars: list[Bar]


class PredictionView(NamedTuple):
    """The parts of the report that a reader can act on, as text and chart geometry."""

    tiles: list[HeadlineFigure]
    top: list[RankedRow]
    gains: Chart | None
    importance: list[Bar]
    effect_of: str  # the quantity that the effects change
    curves: list[Chart]
    categories: list[CategoryEffects]
    diagnostics: list[Chart]


def view_of(output: OutputSummary, entities: str) -> PredictionView:
    """Return what there is to show of an output. `entities` is the plural noun for what it is about."""
    groups = output.get("importance", [])
    strong = [group for group in groups if group["effect"] > _LEAST_CHARTED_SHARE * groups[0]["effect"]]
    charted = [group for group in strong if group.get("features")][:_CHARTED_GROUPS]
    has_direction = "positive_class" in output or not predicts_probabilities(output)
    charted = charted if has_direction else []  # With many classes, each row's effect is on a class of its own.
    return PredictionView(
        tiles=list(_tiles(output, entities)),
        top=[_ranked_row(row, output) for row in output.get("highlights", {}).get("top", ())],
        gains=_gains_chart(output, entities),
        importance=[
            (group["name"], group["effect"], effect_text(group["effect"], output)) for group in groups[:_RANKED_GROUPS]
        ],
        effect_of=effect_subject(output),
        curves=[
            chart
            for group in charted
            if not group["is_category"] and (chart := _effect_chart(group["features"][0], output))
        ],
        categories=[_category_effects(group, output) for group in charted if group["is_category"]],
        diagnostics=_diagnostics(output),
    )


def _tiles(output: OutputSummary, entities: str) -> Iterator[HeadlineFigure]:
    highlights = output.get("highlights")
    if highlights and "positives" in highlights:
        yield HeadlineFigure(
            f"{highlights['positives']:,}", f"of {highlights['rows']:,} {entities} predicted {positive_text(output)}"
        )
    elif highlights and output.get("predicts") == "real":
        yield HeadlineFigure(
            number_text(highlights["total"] / highlights["rows"]),
            f"mean prediction for {highlights['rows']:,} {entities}",
        )
    if output["scores"] and (value := output["scores"][output["headline"]]["value"]) is not None:
        baselines = {name: scores[output["headline"]]["value"] for name, scores in output["baseline"].items()}
        best = max(((score, name) for name, score in baselines.items() if score is not None), default=None)
        against = f", against {best[0]:.3f} for {BASELINE_NAMES[best[1]]}" if best else ""
        yield HeadlineFigure(f"{value:.3f}", f"expected {measure_of(output)}{against}")
    if top := output.get("top_tenth"):
        base_rate = percent_text(top["base_rate"])
        yield HeadlineFigure(
            percent_text(top["precision"]), f"precision in the top 10%, against a base rate of {base_rate}"
        )
    if highlights and "expected_profit" in highlights:
        yield HeadlineFigure(number_text(highlights["expected_profit"]), "expected profit of acting on the predictions")


def _ranked_row(row: TopRow, output: OutputSummary) -> RankedRow:
    score = percent_text(row["score"]) if predicts_probabilities(output) else number_text(row["score"])
    if predicts_probabilities(output) and "positive_class" not in output:
        score = f"{row['prediction']}, {score}"
    return RankedRow(row["id"], score, [reason_text(reason, output) for reason in row["reasons"]])


def _gains_chart(output: OutputSummary, entities: str) -> Chart | None:
    if "gains" not in output:
        return None
    model = [
        Point(share, 100 * recall, title=f"The top {share:.0%} hold {recall:.0%}") for share, recall in output["gains"]
    ]
    series = {"by the model's score": model, "in random order": [Point(0, 0), Point(1, 100)]}
    return line_chart("Gains curve", "share acted on", series, _PERCENT_TICKS, unit="%")


def _effect_chart(curve: EffectCurve, output: OutputSummary) -> Chart | None:
    """Draw a feature's mean effect against its value. The values are spaced evenly, since many features are skewed."""
    labels = [value_text(value, curve) for value in curve["values"]]
    factor = 100 if predicts_probabilities(output) else 1
    points = [
        Point(place, factor * effect, title=f"{label}: {_signed(effect, output)}")
        for place, (label, effect) in enumerate(zip(labels, curve["effects"], strict=True))
    ]
    series = {"mean effect, in percentage points" if factor > 1 else "mean effect": points}
    ticks = {float(place): label for place, label in enumerate(labels)}
    if "if_missing" in curve:
        effect = curve["if_missing"][0]
        series["without a value"] = [Point(len(labels), factor * effect, title=f"none: {_signed(effect, output)}")]
        ticks[len(labels)] = "none"
    return line_chart(curve["name"], "value", series, ticks)


def _category_effects(group: Importance, output: OutputSummary) -> CategoryEffects:
    common = sorted(group["features"], key=lambda curve: -(curve["typical"] or 0))[:_SHOWN_CATEGORIES]
    effects = sorted(((curve["effects"][0], curve["name"]) for curve in common), reverse=True)
    bars = [(name, abs(effect), _signed(effect, output)) for effect, name in effects]
    return CategoryEffects(group["name"], bars)


def _signed(effect: float, output: OutputSummary) -> str:
    text = effect_text(effect, output)
    return ("+" if effect > 0 else "\N{MINUS SIGN}") + text if effect and text[0].isdigit() else text


def _diagnostics(output: OutputSummary) -> list[Chart]:
    """Return the calibration curve, and for a rare class the curve of precision against recall."""
    ticks = {0.01: "1%", 0.02: "2%", 0.05: "5%", 0.1: "10%"} | _PERCENT_TICKS

    def points(pairs: list[list[float]]) -> list[Point]:
        return [Point(x, 100 * y, title=f"{x:.1%}, {y:.1%}") for x, y in pairs]

    observed = output.get("calibration", [])
    calibration = {"observed frequency": points(observed), "perfect": points([[x, x] for x, _ in observed])}
    precision = {"precision": points(output.get("precision_recall", []))}
    charts = [
        line_chart("Calibration", "predicted probability", calibration, ticks, unit="%"),
        line_chart("Precision against recall", "recall of the rare class", precision, ticks, unit="%"),
    ]
    return [chart for chart in charts if chart]
