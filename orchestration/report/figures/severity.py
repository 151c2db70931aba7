"""Figures of the severity stage: daily levels, episodes and test scores."""

from datetime import timedelta

import numpy as np
import polars as pl

from meterhouse.orchestration.report.charts.canvas import (
    BLUE,
    ORANGE,
    Chart,
    ChartSize,
    LegendEntry,
)
from meterhouse.orchestration.report.charts.heat_maps import build_confusion_matrix
from meterhouse.orchestration.report.charts.line_charts import (
    DATE_AXIS_LABEL,
    Line,
    Phases,
    build_line_chart,
)
from meterhouse.orchestration.report.elements import (
    Cell,
    Element,
    Figure,
    HtmlTable,
    Note,
    SectionFigures,
    build_badged_cell,
    build_estimate_cell,
    build_suppression_notes,
    build_truncation_notes,
)
from meterhouse.orchestration.report.figures.severity_patterns import build_pattern_figures
from meterhouse.orchestration.report.formatting import (
    MINUS_SIGN,
    Row,
    collect_badges,
    format_count,
    format_date,
    format_number,
    format_share,
)
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.severity import (
    CONTROL_LABELS,
    SeverityResults,
    collect_score_badges,
)

INTRODUCTION = (
    "Severity runs from 0 (normal) to 5. It is defined by how far visits to shops and leisure "
    "fell. A model learns to read that level from the meters, so it can still be given where "
    "mobility data is late or has ended."
)
MAX_TIMELINES = 4
MAX_EPISODES = 20
MAX_EXPANDED_EPISODES = 8
_BASIS_CAVEATS = {
    "other_areas": "it has no mobility data of its own, so the model learned from other areas",
    "no_signal": "its use does not follow mobility, so the level is only the usual one",
    "no_readings": "there were no readings, so the level is only the usual one",
}
_SPLIT_LABELS = {"forward": "On later months", "held_out_months": "On months held out"}
_LEVEL_LEGEND = {
    "label_level": LegendEntry("From mobility", ORANGE),
    "predicted_level": LegendEntry("Read from use", BLUE),
}


def build_figures(tables: PublishedTables) -> SectionFigures:
    results = SeverityResults.from_tables(tables)
    notes = build_suppression_notes(results.suppressed_area_count, "area")
    if results.days.is_empty():
        return SectionFigures(notes)
    if not results.has_levels:
        advice = Note("There are no levels to show. Add [[mobility]] to study.toml.")
        return SectionFigures([advice, *notes])
    current_levels = results.latest_day.select("area_id", "current_level")
    areas = results.areas.join(current_levels, "area_id", "left", maintain_order="left").sort(
        "current_level", descending=True, nulls_last=True, maintain_order=True
    )
    elements = [
        _build_timeline_figure(tables, results.days, areas.head(MAX_TIMELINES)),
        *build_truncation_notes(
            len(areas), MAX_TIMELINES, "areas at the highest level now", "results.severity_daily"
        ),
        *notes,
        _build_episode_table(results.episodes),
        *build_truncation_notes(
            len(results.episodes), MAX_EPISODES, "worst episodes", "results.severity_episodes"
        ),
        *_build_score_figures(tables),
        *build_pattern_figures(tables, areas["current_level"][0]),
    ]
    return SectionFigures(elements, [build_overview_chart(results.days)])


def build_overview_chart(days: pl.DataFrame) -> Chart:
    """Return a chart of the weekly mean levels in `days`, over all its areas."""
    weeks = days.group_by(pl.col("date").dt.truncate("1w")).agg(pl.mean(*_LEVEL_LEGEND))
    title_suffix = " over the areas" if days["area_id"].n_unique() > 1 else ""
    return _build_level_chart(f"Severity, as a weekly mean{title_suffix}", weeks, "half")


def _build_level_chart(
    title: str, days: pl.DataFrame, size: ChartSize, phases: Phases | None = None
) -> Chart:
    lines = [
        Line(legend_entry, days, "date", column, timedelta(7))
        for column, legend_entry in _LEVEL_LEGEND.items()
        if days[column].count()
    ]
    return build_line_chart(title, DATE_AXIS_LABEL, "Level (0 to 5)", lines, size, "levels", phases)


def _build_timeline_figure(
    tables: PublishedTables, days: pl.DataFrame, areas: pl.DataFrame
) -> Figure:
    charts, caveats, reliability_rows = [], [], []
    for label, area_id in areas.select("label", "area_id").iter_rows():
        area_days = days.filter(area_id=area_id)
        charts.append(_build_level_chart(label, area_days, "full", tables.phases_by_title))
        reliability_rows += area_days.select("is_reliable").unique().to_dicts()
        caveats += [
            f"{label}, on {format_count(day_count, 'day')}: {_BASIS_CAVEATS[basis]}."
            for basis, day_count in area_days.group_by("basis").len().sort("basis").iter_rows()
            if basis in _BASIS_CAVEATS
        ]
    *thresholds, last_threshold = (
        f"{threshold:g}%".replace("-", MINUS_SIGN)
        for threshold in tables.config.labels.thresholds_pct
    )
    definition = (
        f"Levels 1 to 5 are a change in visits below {', '.join(thresholds)} and {last_threshold}. "
        "The band is the 90% interval of the level read from use."
    )
    caption = " ".join([definition, *caveats])
    return Figure("Severity, day by day", caption, charts, collect_badges(reliability_rows))


def _build_episode_table(episodes: pl.DataFrame) -> HtmlTable:
    most_severe = episodes.sort(
        pl.col("end_date").is_not_null(), -pl.col("peak_level"), "start_date", "label"
    ).head(MAX_EPISODES)
    rows = [
        {
            "Area": build_badged_cell(episode["label"], episode),
            "Began": format_date(episode["start_date"]),
            "Peaked": format_date(episode["peak_date"]),
            "Ended": format_date(episode["end_date"]) if episode["end_date"] else "Under way",
            "Highest level": format_number(episode["peak_level"]),
        }
        for episode in most_severe.sort("start_date", "label").to_dicts()
    ]
    caption = "An episode is a spell of days at a raised level, as read from use."
    is_collapsed = len(rows) > MAX_EXPANDED_EPISODES
    return HtmlTable("Episodes", caption, rows, text_column_count=4, is_collapsed=is_collapsed)


def _build_score_row(score: Row, badges: list[str]) -> Row:
    if score["is_published"]:
        date_range = f"{format_date(score['first_date'])} to {format_date(score['last_date'])}"
        cells: Row = {
            "Test": Cell(_SPLIT_LABELS[score["split"]], date_range),
            "Answer": Cell("Read from use", badges=badges),
        }
    else:
        cells = {"Test": "", "Answer": CONTROL_LABELS[score["model"]]}
    return {
        **cells,
        "Mean error (levels)": build_estimate_cell(score, "mean_error", 2, signed=False),
        "Exactly right": format_share(score["accuracy"]),
    }


def _build_score_figures(tables: PublishedTables) -> list[Element]:
    scores = (
        tables.read_result("severity_scores")
        .filter(
            pl.col("split").is_in(list(_SPLIT_LABELS)),
            pl.col("is_published") | pl.col("model").is_in(list(CONTROL_LABELS)),
        )
        .sort("split", ~pl.col("is_published"), "model")
    )
    charts = [
        build_confusion_matrix(_SPLIT_LABELS[score["split"]], np.array(score["confusion_matrix"]))
        for score in scores.filter("is_published").to_dicts()
    ]
    if not charts:
        return [Note("The levels could not be tested: there is too little mobility data.")]
    badges = collect_score_badges(tables)
    return [
        HtmlTable(
            "How far can the level be trusted?",
            "Beside answers that use no meter at all. Only the test on later months is proof: a "
            "month held out has neighbours that the model has seen. Small figures are 90% "
            "intervals.",
            [_build_score_row(score, badges) for score in scores.to_dicts()],
            text_column_count=2,
        ),
        Figure(
            "Where the model is right and wrong",
            "Days, counted once for each area. Those on the diagonal were read exactly right. "
            "Darker cells hold more of their row.",
            charts,
            badges,
        ),
    ]
