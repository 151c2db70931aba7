import polars as pl
import pytest

from tests.integration.report.rendering import extract_text, render_page
from tests.unit.report.synthetic_warehouse import (
    Area,
    SyntheticWarehouse,
)

UNCLASSIFIED = {"building_class": "other", "is_household": True}


def test_small_household_groups_are_suppressed_and_meter_ids_are_redacted(tmp_path):
    areas = [
        Area("village", 5),
        Area("hamlet", 4, 77.7),
        Area("shrunken", 8, 66.6),
        Area("mill", 1, -33.3, "commercial", False),
        Area("shop-POD555", 1, -22.2, "commercial", False, first_meter_id="POD555"),
    ]
    warehouse = SyntheticWarehouse(areas, [(20, 3), (4,), (5, 6)])
    warehouse.update_rows("impacts", {"scope_id": "shrunken"}, meters=2)
    warehouse.update_rows(
        "stages", {"stage": "severity"}, status="failed", note="raw/POD7000001.csv"
    )
    warehouse.update_rows("checks", passed=False, detail="misses include POD7000002 in hamlet")
    html = render_page(warehouse, tmp_path)
    for private_text in ("hamlet", "77.7%", "66.6%", "of 4 homes", "of 3 homes"):
        assert private_text not in extract_text(html).lower()
    assert "POD700" not in html and "POD555" not in html
    text = extract_text(html)
    assert "group of 20 homes" not in text.lower()  # subtraction would disclose its sibling
    for expected in ("Village", "Mill", "-33.3%", "Unnamed area 1", "-22.2%", "Sub-cluster 3.1"):
        assert expected in text
    assert "Hidden for privacy: 1 area total" in text


def test_total_is_suppressed_if_one_of_its_classes_is_suppressed(tmp_path):
    areas = [Area("flats", 3, 77.7), Area("mall", 12, -30.0, "commercial", False)]
    text = extract_text(render_page(SyntheticWarehouse(areas), tmp_path))
    assert "Commercial electricity use was 30.0% below" in text
    assert "Total electricity" not in text
    assert "Residential" not in text


def test_study_of_three_unclassified_meters_is_fully_suppressed(tmp_path):
    html = render_page(SyntheticWarehouse([Area("all", 3, 77.7, **UNCLASSIFIED)], [(3,)]), tmp_path)
    assert "77.7" not in extract_text(html)
    assert "Hidden for privacy" in extract_text(html, "findings")
    for section_id in ("cooling", "clusters", "rewards", "counterfactual", "severity"):
        assert "no figures that can be shown" in extract_text(html, section_id)


def test_city_scale_meter_keeps_its_area_name(tmp_path):
    areas = [
        Area("new_york", 1, -14.2, daily_kwh=1e8, first_meter_id="new_york", **UNCLASSIFIED),
        Area("works", 1, -5.5, daily_kwh=5e3, first_meter_id="works", **UNCLASSIFIED),
        Area("villa", 1, 77.7, daily_kwh=200.0, **UNCLASSIFIED),
    ]
    text = extract_text(render_page(SyntheticWarehouse(areas), tmp_path))
    assert "New York -14.2%" in text
    assert "Unnamed area 1 -5.5%" in text
    for private_text in ("new_york", "Works", "Villa", "77.7"):
        assert private_text not in text


def test_net_effect_is_suppressed_if_its_comparison_group_is_suppressed(tmp_path):
    warehouse = SyntheticWarehouse(
        [Area("t=peak", 30, -7.0), Area("t=flat", 20), Area("t=rare", 2)]
    )
    warehouse.convert_areas_to_groups("t=peak", ["t=flat", "t=rare"])
    text = extract_text(render_page(warehouse, tmp_path))
    assert "7.0% below expected in lockdown once the change for “T: flat” is taken out" in text
    assert "rare" not in text


@pytest.mark.parametrize("household_count", [1, 5])
def test_per_occupant_pattern_requires_five_known_occupant_counts(tmp_path, household_count):
    warehouse = SyntheticWarehouse([Area("north", 30)]).update_rows(
        "severity_patterns", per="occupant"
    )
    for table_name in ("counterfactual_series", "severity_patterns"):
        warehouse.update_rows(table_name, commodity="hot_water")
    warehouse.update_rows("data_quality", commodity="hot_water_heat")
    occupants = pl.when(pl.int_range(pl.len()) < household_count).then(2.0)
    tables = warehouse.tables
    tables["clean.meters"] = tables["clean.meters"].with_columns(occupants=occupants)
    assert ("per occupant" in extract_text(render_page(warehouse, tmp_path))) == (
        household_count == 5
    )


@pytest.mark.parametrize("description", ["Meter sim-home-7 is read.", "values in sim home 7"])
def test_custom_check_description_with_a_meter_id_is_redacted(tmp_path, description):
    warehouse = SyntheticWarehouse([Area("north", 1, first_meter_id="sim-home-7")])
    warehouse.insert_row("stages", stage="user_models", status="done", is_stale=False)
    warehouse.insert_row("checks", stage="user_models", passed=False, description=description)
    html = render_page(warehouse, tmp_path)
    assert "A check whose description names a meter." in extract_text(html, "user_models")
    assert "home-7" not in html and "home 7" not in html
