"""Figures of the change by area: the area-by-week heat map, and the map with its polygons."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.path import Path as Outline

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.report.charts.heat_maps import (
    build_choropleth,
    build_weekly_heat_map,
    compute_color_limit,
)
from meterhouse.orchestration.report.elements import Element, Figure, Note, build_truncation_notes
from meterhouse.orchestration.report.formatting import (
    Row,
    capitalize_first,
    collect_badges,
    format_count,
    format_period,
)
from meterhouse.orchestration.report.published_tables import PublishedTables, filter_by_category

MAX_HEAT_MAP_AREAS = 40
MAX_MAPS = 6
_COLOR_CAPTION = "Red is more than expected and blue is less."

type Geometries = list[tuple[str, dict[str, Any]]]
"""Pairs of an area id and a GeoJSON geometry."""


def build_area_figures(
    tables: PublishedTables, categories: list[Row], periods: list[str]
) -> list[Element]:
    """Return a heat map for each of `categories` with several areas, then maps of `periods`."""
    areas = tables.series.filter(scope="area")
    elements: list[Element] = []
    for category in categories:
        if len(category_areas := filter_by_category(areas, category)) > 1:
            elements += _build_heat_map_figures(tables, category_areas, category)
    return elements + _build_map_figures(tables, areas, categories, periods)


def read_outlines(config: StudyConfig, study_directory: Path) -> dict[str, Outline] | None:
    """Return each area's outline in degrees, with holes and islands, or None without a map.

    The polygons are those of `[map]`, or else of the first areas or weather source that has any.
    """
    if (geometries := _read_geometries(config, study_directory)) is None:
        return None
    rings_by_area: dict[str, list[Outline]] = defaultdict(list)
    for area_id, geometry in geometries:
        coordinates = geometry.get("coordinates", [])
        polygons = {"Polygon": [coordinates], "MultiPolygon": coordinates}.get(geometry["type"], [])
        for polygon in polygons:
            rings_by_area[area_id] += [
                _build_ring(vertices, is_hole=index > 0) for index, vertices in enumerate(polygon)
            ]
    return {area_id: Outline.make_compound_path(*rings) for area_id, rings in rings_by_area.items()}


def _read_geometries(config: StudyConfig, study_directory: Path) -> Geometries | None:
    if map_config := config.map:
        features = json.loads((study_directory / map_config.path).read_bytes())["features"]
        return [
            (str(feature["properties"][map_config.area_id]), feature["geometry"])
            for feature in features
            if feature["geometry"]
        ]
    for source_config in (*config.areas, *config.weather):
        if source_config.polygons:
            # This module needs optional dependencies.
            from meterhouse.orchestration.ingest.reference_data.polygons import read_polygons

            shapes = read_polygons(
                study_directory, source_config.polygons, source_config.polygon_id, "EPSG:4326"
            )
            return [(area_id, shape.__geo_interface__) for area_id, shape in shapes.items()]
    return None


def _build_ring(vertices: list[list[float]], is_hole: bool) -> Outline:
    """Return a closed path that winds clockwise if `is_hole`, and otherwise anticlockwise.

    A hole is unfilled only if it winds opposite to its exterior, which files do not guarantee.
    """
    points = np.array(vertices, float)[:, :2]
    longitudes, latitudes = points.T
    if (max_latitude := np.abs(latitudes).max()) > 90:
        raise ValueError(f"vertices must be in degrees, but a latitude is {max_latitude}")
    is_clockwise = longitudes[:-1] @ latitudes[1:] < longitudes[1:] @ latitudes[:-1]
    return Outline(points if is_clockwise == is_hole else points[::-1], closed=True)


def _build_heat_map_figures(
    tables: PublishedTables, areas: pl.DataFrame, category: Row
) -> list[Element]:
    weeks = tables.read_series_rows("impacts_weekly", areas.head(MAX_HEAT_MAP_AREAS))
    if (weeks := weeks.drop_nulls("change_pct")).is_empty():
        return []
    mean_changes = (
        weeks.group_by("scope_id", "label")
        .agg(pl.mean("change_pct"))
        .sort("change_pct", "label", descending=True)
    )
    row_by_area = {area_id: index for index, area_id in enumerate(mean_changes["scope_id"])}
    start_date = weeks.select(pl.min("week_start")).item()
    row_indices = [row_by_area[area_id] for area_id in weeks["scope_id"]]
    column_indices = ((weeks["week_start"] - start_date).dt.total_days() // 7).to_numpy()
    changes = np.full((len(mean_changes), column_indices.max() + 1), np.nan)
    changes[row_indices, column_indices] = weeks["change_pct"].to_numpy()
    unreliable_areas = set(areas.filter(~pl.col("is_reliable"))["scope_id"]) & row_by_area.keys()
    labels = [
        label + " †" * (area_id in unreliable_areas)
        for area_id, label, _ in mean_changes.iter_rows()
    ]
    title = f"{capitalize_first(category['name'])}, by area and week"
    caption = f"{_COLOR_CAPTION} Areas are sorted by their mean change."
    if unreliable_areas:
        caption += " † The area's baseline missed a quality check."
    chart = build_weekly_heat_map("", labels, start_date, changes)
    return [
        Figure(
            title, caption, [chart], collect_badges(weeks.select("is_reliable").unique().to_dicts())
        ),
        *build_truncation_notes(
            len(areas), MAX_HEAT_MAP_AREAS, "areas with the most meters", "results.impacts_weekly"
        ),
    ]


def _build_map_figures(
    tables: PublishedTables, areas: pl.DataFrame, categories: list[Row], periods: list[str]
) -> list[Element]:
    try:
        outlines = read_outlines(tables.config, tables.study_directory)
    except OSError, ValueError, LookupError, TypeError, UserError:
        # No earlier step validates the polygon file, and an invalid one must not fail the page.
        return [
            Note(
                "There is no map: the polygon file is missing or cannot be read. The study's map "
                "takes GeoJSON in longitude and latitude, with the property that area_id names."
            )
        ]
    if outlines is None:
        return []
    columns = "scope_id, building_class, commodity, period, change_pct, coverage, rows.is_reliable"
    impacts = tables.read_series_rows("impacts", areas, columns).drop_nulls("change_pct")
    impacts = impacts.filter(pl.col("period").is_in(periods))
    mapped_impacts = impacts.filter(pl.col("scope_id").is_in(list(outlines)))
    charts = []
    for category in categories:
        category_impacts = filter_by_category(mapped_impacts, category)
        color_limit = compute_color_limit(category_impacts["change_pct"].to_numpy())
        for period in periods:
            rows = category_impacts.filter(period=period).select("scope_id", "change_pct")
            if changes := dict(rows.iter_rows()):
                title = f"{capitalize_first(category['name'])}, {format_period(period)}"
                charts.append(build_choropleth(title, outlines, changes, color_limit))
    if not charts:
        return [Note("There is no map: no polygon has the id of an area that can be shown.")]
    caption = _COLOR_CAPTION
    if unmapped_count := impacts["scope_id"].n_unique() - mapped_impacts["scope_id"].n_unique():
        caption += f" The map file has no polygon for {format_count(unmapped_count, 'area')}."
    badges = collect_badges(mapped_impacts.iter_rows(named=True))
    return [
        Figure("The change on the map", caption, charts[:MAX_MAPS], badges),
        *build_truncation_notes(len(charts), MAX_MAPS, "first maps", "results.impacts"),
    ]
