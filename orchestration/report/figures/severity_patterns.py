"""Figures of the working-day load profile at each severity level, and the suggested actions."""

import itertools

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import HOT_WATER_HEAT
from meterhouse.orchestration.report.charts.canvas import Chart, LegendEntry
from meterhouse.orchestration.report.charts.heat_maps import (
    CHANGE_AXIS_LABEL,
    build_hourly_heat_map,
)
from meterhouse.orchestration.report.charts.line_charts import (
    HOUR_AXIS_LABEL,
    Line,
    YScale,
    build_line_chart,
)
from meterhouse.orchestration.report.elements import (
    Cell,
    Element,
    Figure,
    HtmlTable,
    build_truncation_notes,
)
from meterhouse.orchestration.report.formatting import (
    Row,
    capitalize_first,
    collect_badges,
    select_unit,
)
from meterhouse.orchestration.report.published_tables import (
    CATEGORY_COLUMNS,
    PublishedTables,
    filter_by_category,
)

MAX_CATEGORIES = 4
# Lightness decreases with the level, so the order is visible without colour vision or in greyscale.
_LEVEL_COLORS = ("#9aa5b1", "#7ad151", "#22a884", "#2a788e", "#414487", "#2d0038")
_HOUR_GROUP_LEGEND = {
    "low": LegendEntry("Low hours", "#fdeccb", "square"),
    "middle": LegendEntry("Middle hours", "#f2a65a", "square"),
    "peak": LegendEntry("Peak hours", "#9c3d00", "square"),
}

# A level's pattern pools only the areas that reached it, and hot water per occupant only the meters
# with a known occupant count. Either set can be below the privacy threshold in a large study.
_VISIBLE_PATTERNS_QUERY = f"""
with area_levels as (
    select distinct area_id, coalesce(label_level, if(is_reliable, predicted_level, null)) as level
    from results.severity_daily
),
occupied as (
    select area_id, building_class, 'hot_water' as commodity, count(distinct meter_id) as meters
    from clean.meters join results.data_quality as quality using (meter_id)
    where occupants > 0 and quality.commodity in ('hot_water', '{HOT_WATER_HEAT}')
    group by all
),
meter_counts as (
    select building_class, commodity, level, max(min_meters) as min_meters,
        sum(series.meters) as meters, sum(coalesce(occupied.meters, 0)) as occupied_meters
    from (select *, scope_id as area_id from series where scope = 'area') as series
    join area_levels using (area_id)
    left join occupied using (area_id, building_class, commodity)
    group by all
)
select patterns.*, local_hour + 0.5::double as hour
from results.severity_patterns as patterns
join meter_counts using (building_class, commodity, level)
where least(meters, if(per = 'occupant', occupied_meters, null)) >= min_meters
"""


def build_pattern_figures(tables: PublishedTables, current_level: int | None) -> list[Element]:
    """Return each category's load profiles, and the actions for `current_level` if it is known."""
    patterns = tables.run_query(_VISIBLE_PATTERNS_QUERY, series=tables.all_series)
    categories = [
        category for category in tables.categories if len(filter_by_category(patterns, category))
    ]
    largest_categories = categories[:MAX_CATEGORIES]
    elements: list[Element] = [
        *(
            _build_profile_figure(filter_by_category(patterns, category), category)
            for category in largest_categories
        ),
        *build_truncation_notes(
            len(categories), MAX_CATEGORIES, "largest kinds of use", "results.severity_patterns"
        ),
    ]
    if current_level is not None:
        elements.append(_build_action_table(tables, patterns, largest_categories, current_level))
    return elements


def _build_profile_figure(patterns: pl.DataFrame, category: Row) -> Figure:
    max_consumption = patterns.select(pl.max("mean_use")).item() or 0
    unit, unit_size = select_unit(category["commodity"], max_consumption)
    patterns = patterns.with_columns(pl.col("mean_use", "sd_use") / unit_size)
    levels = patterns["level"].unique().sort().to_list()

    def build_chart(title: str, y_label: str, column: str, y_scale: YScale = "from_zero") -> Chart:
        lines = [
            Line(
                LegendEntry(f"Level {level}", _LEVEL_COLORS[level], "solid" if level else "dashed"),
                patterns.filter(level=level),
                "hour",
                column,
            )
            for level in levels
        ]
        return build_line_chart(title, HOUR_AXIS_LABEL, y_label, lines, "half", y_scale)

    rate_unit = f"{unit} per {patterns['per'][0]} an hour"
    charts = [
        build_chart("Mean use", f"Use ({rate_unit})", "mean_use"),
        build_chart("Against expected", CHANGE_AXIS_LABEL, "change_pct", "around_zero"),
        build_chart("How much it varies", f"Standard deviation ({rate_unit})", "sd_use"),
    ]
    hour_groups = patterns.select("level", "local_hour", "hour_group").drop_nulls()
    if len(hour_groups):
        legend_indices = np.full((len(levels), 24), np.nan)
        for level, hour, hour_group in hour_groups.iter_rows():
            legend_indices[levels.index(level), hour] = list(_HOUR_GROUP_LEGEND).index(hour_group)
        labels, legend = [str(level) for level in levels], list(_HOUR_GROUP_LEGEND.values())
        charts.append(
            build_hourly_heat_map("Hours that behave alike", labels, legend_indices, legend)
        )
    title = f"{capitalize_first(category['name'])}: a working day at each level"
    caption = (
        "Levels fell in different seasons, which moves mean use. The change against expected takes "
        "the season out. A level seen on under five days, or in under five homes, is left out."
    )
    return Figure(title, caption, charts, collect_badges([category]))


def _format_hour_ranges(hours: list[int]) -> str:
    """Return `hours` as time ranges, with consecutive hours merged."""
    groups = itertools.groupby(enumerate(sorted(hours)), lambda pair: pair[1] - pair[0])
    runs = [[hour for _, hour in group] for _, group in groups]
    return ", ".join(f"{run[0]:02}:00\N{EN DASH}{run[-1] + 1:02}:00" for run in runs)


def _describe_safe_temperatures(action: Row) -> str:
    if not action["storage_c"]:
        return ""
    return (
        f"Keep stores at {action['storage_c']:g} °C or more, and the loop at "
        f"{action['circulation_c']:g} °C or more."
    )


def _build_action_table(
    tables: PublishedTables, patterns: pl.DataFrame, categories: list[Row], level: int
) -> HtmlTable:
    actions = tables.read_result("severity_actions").filter(level=level)
    actions = actions.join(patterns, [*CATEGORY_COLUMNS, "level"], "semi", maintain_order="left")
    rows = [
        {
            "Use": capitalize_first(category["name"]),
            "Hours": Cell(
                capitalize_first(action["hour_group"]), _format_hour_ranges(action["local_hours"])
            ),
            "Side": capitalize_first(action["side"]),
            "Suggestion": Cell(action["action"], _describe_safe_temperatures(action)),
        }
        for category in categories
        for action in filter_by_category(actions, category).to_dicts()
    ]
    title = f"What might be done at level {level}"
    caption = "These come from the study's rules. They are suggestions, not findings."
    return HtmlTable(title, caption, rows, text_column_count=4, is_collapsed=True)
