import json
from datetime import date, datetime

import polars as pl
import pytest

from benchmarks.support.browser import open_page
from meterhouse.orchestration.report.figures.counterfactual_maps import read_outlines
from tests.integration.report.rendering import extract_text, render_page
from tests.unit.report.synthetic_warehouse import (
    FINISHED_AT,
    MODEL_STAGES,
    Area,
    SyntheticWarehouse,
    build_config,
)

MARKUP_TEXT = "</svg><img src=//localhost:1/x>$\\no{$ 東京"
AREAS = [Area("north", 30, 12.0), Area("south", 20, 8.0)]


def write_map(study_directory, area_ids):
    squares = [
        {
            "properties": {"code": area_id},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [x + 0.1, y], [x + 0.1, y + 0.1], [x, y + 0.1], [x, y]]],
            },
        }
        for index, area_id in enumerate(area_ids)
        for x, y in [(9 + index % 50 / 10, 41 + index // 50 / 10)]
    ]
    (study_directory / "areas.geojson").write_text(json.dumps({"features": squares}))
    return {"path": "areas.geojson", "area_id": "code"}


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    study_directory = tmp_path_factory.mktemp("report")
    areas = [*AREAS, Area(MARKUP_TEXT, 10)]
    warehouse = SyntheticWarehouse(areas, [(20, 15), (25,)])
    warehouse.update_rows("impacts_equity", variable=MARKUP_TEXT).update_rows(
        "severity_actions", action=MARKUP_TEXT
    )
    warehouse.update_rows("cluster_variables", variable=MARKUP_TEXT)
    render_page(
        warehouse,
        study_directory,
        is_simulated=True,
        map=write_map(study_directory, [area.name for area in areas]),
    )
    return study_directory


@pytest.fixture(scope="module")
def html(study_directory):
    return (study_directory / "report.html").read_text(encoding="utf-8")


def test_page_loads_offline_prints_and_fits_a_mobile_viewport(study_directory):
    with open_page(study_directory / "report.html", width=375) as (page, errors, requests):
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("img, script").count() == 0
        assert MARKUP_TEXT in page.locator("#counterfactual table").all_inner_texts()[2]
        assert page.locator("svg text", has_text="$\\no{$ 東京").count() > 0
        for heading in page.locator("figure h3, .table h3, .answer h2").all_inner_texts():
            assert "Simulated data" in heading or heading.strip() in ("Stages", "Every check")
        page.emulate_media(media="print")
        assert page.locator("details td").first.evaluate("cell => cell.checkVisibility()")
        assert page.pdf().startswith(b"%PDF")
        assert (errors, requests) == ([], [])


@pytest.mark.parametrize(
    "sentence",
    [
        "Residential electricity use was 10.0% above expected in lockdown "
        "(90% interval +8.0 to +12.0%).",
        "Residential electricity by area, in lockdown: South +8.0% (+6.0 to +10.0%)",
        "Cluster 1's response shrank",
        "moved by -0.15 kW in summer 2022 (90% interval -0.19 to -0.11)",
        "UTCI was computed with fixed reference values for wind.",
        "On 31 May 2020, the highest level in any area was 0 out of 5 (90% interval 0 to 1)",
        "off by 0.40 on average (90% interval 0.30 to 0.50)",
        "50% of homes showed cooling in summer 2022 (30 of the 60 that could be judged; "
        "90% interval 40 to 60%)",
        "60,000 readings from 60 meters",
    ],
)
def test_summary_states_the_table_values(html, sentence):
    assert sentence in extract_text(html, "findings")


@pytest.mark.parametrize(
    ("section_id", "titles"),
    [
        ("clusters", ["What sets them apart", "An average day", "Within cluster 1"]),
        ("rewards", ["The weather", "Reward curve, less the reference", "As metered"]),
        ("counterfactual", ["week by week", "month by month", "by area and week", "on the map"]),
        ("counterfactual", ["shared evenly", "kWh per meter a day"]),
        ("severity", ["day by day", "right and wrong", "Hours that behave alike", "17:00"]),
        ("severity", ["below 0%, -20%, -40%, -60% and -80%"]),
    ],
)
def test_section_contains_its_figures(html, section_id, titles):
    text = extract_text(html, section_id)
    assert [title for title in titles if title not in text] == []


def test_insignificant_or_unbounded_change_is_not_reported_as_a_change(tmp_path):
    warehouse = SyntheticWarehouse([Area("north", 9, 1.5)]).update_rows(
        "severity_daily", predicted_level=None
    )
    warehouse.update_rows(
        "impacts", {"period": "2020-05"}, change_pct_low=None, change_pct_high=None
    )
    text = extract_text(render_page(warehouse, tmp_path), "findings")
    assert "not clearly different in lockdown (+1.5%, 90% interval -0.5 to +3.5%)" in text
    assert "not clearly different in May 2020 (+1.5%, unbounded)" in text
    assert "No level can be given" in text
    assert "Simulated" not in text


def test_unreliable_and_outdated_results_have_badges(tmp_path):
    warehouse = SyntheticWarehouse(AREAS[:1], [(30,)])
    warehouse.update_rows("impacts", {"period": "lockdown"}, is_reliable=False)
    warehouse.update_rows(
        "checks",
        {"code": "severity_beats_controls"},
        passed=False,
        description="Forward in time, it is better.",
    )
    warehouse.update_rows("reward_fits", {"season": "summer_2022"}, beats_baseline=False)
    warehouse.update_rows("cooling_seasons", is_provisional=True)
    warehouse.update_rows("stages", {"stage": "clusters"}, is_stale=True)
    warehouse.update_rows("stages", {"stage": "cooling"}, status="failed")
    html = render_page(warehouse, tmp_path)
    findings = extract_text(html, "findings")
    assert "(+10.0 to +14.0%). Missed a quality check" in findings
    assert "-0.19 to -0.11). Missed a quality check" in findings
    assert "off by 0.90. Missed a quality check" in findings
    assert "Season in progress" in findings
    assert "Check not met: “Forward in time" in extract_text(html, "severity")
    assert "The clusters Out of date" in extract_text(html, "clusters")
    assert "failed. These figures are from 5 March 2024." in extract_text(html, "cooling")


def test_meter_count_excludes_ids_with_only_rejected_readings(tmp_path):
    warehouse = SyntheticWarehouse().update_rows(
        "data_quality", {"meter_id": "POD7000000"}, rejected_readings=1000
    )
    assert "9,000 readings from 9 meters" in extract_text(
        render_page(warehouse, tmp_path), "findings"
    )


def test_dates_use_the_study_timezone(tmp_path):
    warehouse = SyntheticWarehouse().update_rows("stages", finished_at=datetime(2024, 3, 5, 17, 30))
    text = extract_text(render_page(warehouse, tmp_path, timezone="Australia/Sydney"))
    assert "6 March 2024" in text and "5 March" not in text


def test_area_row_names_its_category_if_the_study_total_is_missing(tmp_path):
    warehouse = SyntheticWarehouse([*AREAS, Area("mall", 9, -30.0, "commercial", False)])
    warehouse.update_rows(
        "impacts", {"scope": "study", "building_class": "commercial"}, change_pct=None
    )
    assert "Mall commercial electricity 9 -30.0%" in extract_text(render_page(warehouse, tmp_path))


@pytest.mark.parametrize(
    ("status", "notice"),
    [
        ("skipped", "This was skipped. Add [seasons] to study.toml."),
        ("failed", "The last run of this stage failed. It has no figures."),
        ("not_run", "This has not been run yet"),
        ("done", "This ran, but has no figures"),
    ],
)
def test_stage_without_results_has_a_status_notice(tmp_path, status, notice):
    warehouse = SyntheticWarehouse().update_rows(
        "stages", status=status, note="add [seasons] to study.toml"
    )
    html = render_page(warehouse, tmp_path)
    for stage_name in MODEL_STAGES:
        assert notice in extract_text(html, stage_name)


def test_stage_without_a_section_reports_its_status_and_failed_checks(tmp_path):
    warehouse = SyntheticWarehouse()
    for stage_name, status in (("user_models", "done"), ("alerts", "failed"), ("leaks", "done")):
        warehouse.insert_row(
            "stages",
            stage=stage_name,
            status=status,
            is_stale=False,
            finished_at=FINISHED_AT,
            note="raw/POD7000001.csv",
        )
    warehouse.insert_row("checks", stage="leaks", passed=True, description="No pipe leaks.")
    warehouse.insert_row(
        "checks",
        stage="user_models",
        passed=False,
        description="bills are positive",
        detail="POD7000001",
    )
    html = render_page(warehouse, tmp_path)
    summary, checks = extract_text(html, "findings"), extract_text(html, "checks")
    assert "User models Check not met: “Bills are positive.”" in summary
    assert "Alerts Out of date The last run of this stage failed." in summary
    assert "Leaks" not in summary
    assert "Leaks Done 5 March 2024 1 of 1" in checks
    assert "User models Done 5 March 2024 0 of 1 Missed a quality check" in checks
    assert "Alerts Failed" in checks
    assert "POD700" not in html


def test_check_advice_appears_only_in_the_table_row_of_a_failed_check(tmp_path):
    warehouse = SyntheticWarehouse()
    for passed, description in (
        (False, "Groups are stable. See `stability`, and lower `count`."),
        (True, "Groups are large. Otherwise merge them."),
    ):
        warehouse.insert_row("checks", stage="clusters", passed=passed, description=description)
    html = render_page(warehouse, tmp_path)
    assert "Check not met: “Groups are stable.”" in extract_text(html, "findings")
    checks = extract_text(html, "checks")
    assert "Groups are stable. See stability, and lower count. Missed" in checks
    assert "Groups are large. Passed" in checks
    assert html.count("lower count") == 1


def test_page_does_not_mention_adversarial_training_for_exact_fits(tmp_path):
    warehouse = SyntheticWarehouse(clusters=[(30,)]).update_rows("reward_fits", method="exact")
    text = extract_text(render_page(warehouse, tmp_path))
    assert "Reward curve" in text
    assert "adversarial" not in text.lower() and "AIRL" not in text


def test_outdated_schema_affects_only_its_own_section(tmp_path):
    warehouse = SyntheticWarehouse(clusters=[(30,)]).update_rows(
        "stages", {"stage": "rewards"}, is_stale=True
    )
    warehouse.tables["results.reward_fits"] = pl.DataFrame({"cluster": [1]})
    html = render_page(warehouse, tmp_path)
    assert "out of date" in extract_text(html, "rewards")
    assert "group of 30 homes" in extract_text(html, "findings")


def test_failed_reference_fit_is_explained(tmp_path):
    warehouse = SyntheticWarehouse(clusters=[(30,)])
    warehouse.update_rows(
        "reward_fits", {"season": "summer_2021"}, status="failed", reason="it diverged"
    )
    warehouse.update_rows("behaviour_shifts", verdict="inconclusive", season=None, change_kw=None)
    for table_name, season in (("reward_curves", "summer_2022"), ("heat_responses", "none")):
        warehouse.tables[f"results.{table_name}"] = warehouse.tables[
            f"results.{table_name}"
        ].filter(season=season)
    text = extract_text(render_page(warehouse, tmp_path))
    assert "Cluster 1 has no curve for summer 2021. It diverged." in text
    assert "Cluster 1 cannot be judged" in text
    assert "less the reference" not in text


def test_invalid_polygon_file_is_explained(tmp_path):
    (tmp_path / "areas.geojson").write_text("area,shape")
    html = render_page(SyntheticWarehouse(AREAS[:1]), tmp_path, map={"path": "areas.geojson"})
    assert "There is no map" in extract_text(html, "counterfactual")


def test_outlines_default_to_the_polygons_of_a_source(tmp_path):
    pytest.importorskip(
        "meterhouse.orchestration.ingest.reference_data.polygons", reason="needs the grid libraries"
    )
    ring = [[0, 0], [111_319, 0], [111_319, 111_325], [0, 0]]
    feature = {
        "type": "Feature",
        "properties": {"area_id": "north"},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    crs = {"type": "name", "properties": {"name": "EPSG:3857"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": [feature]}
    (tmp_path / "metres.geojson").write_text(json.dumps(collection))
    weather_config = {"path": "*.nc", "format": "netcdf", "polygons": "metres.geojson"}
    outlines = read_outlines(build_config(weather=[weather_config]), tmp_path)
    assert outlines["north"].vertices.max(axis=0) == pytest.approx([1, 1], abs=1e-3)


def test_large_study_is_truncated_to_a_bounded_page_size(tmp_path):
    areas = [Area(f"zone-{index:04}", 75, index % 30 - 10.0) for index in range(2000)]
    clusters = [(5000, 5000 + index) for index in range(14)]
    warehouse = SyntheticWarehouse(areas, clusters, end_date=date(2020, 12, 31))
    html = render_page(warehouse, tmp_path, map=write_map(tmp_path, [area.name for area in areas]))
    assert len(html.encode()) < 3_000_000
    text = extract_text(html)
    assert "150,000 meters" in text
    assert "the 40 areas with the most meters, of 2,000" in text
    assert "the 12 largest clusters, of 14" in extract_text(html, "clusters")
    assert "the 12 largest clusters, of 14" in extract_text(html, "rewards")
