from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pytest

from meterhouse.orchestration.report.findings import summarize_stages
from meterhouse.orchestration.storage.sql import connect_duckdb
from tests.unit.report.synthetic_warehouse import (
    MODEL_STAGES,
    Area,
    SyntheticWarehouse,
    build_config,
)

AREAS = [Area("north", 30, 12.0), Area("south", 20, 8.0)]


def summarize_warehouse(warehouse):
    with connect_duckdb(":memory:") as database:
        warehouse.write_tables(database)
        return summarize_stages(database, build_config(), Path())


@pytest.fixture(scope="module")
def findings():
    warehouse = SyntheticWarehouse(AREAS, [(20, 15), (25,)])
    warehouse.update_rows("severity_scores", first_date=date(2020, 4, 1))
    warehouse.insert_row("severity_scores", split="forward", model="calendar", mean_error=1.25)
    warehouse.update_rows("severity_daily", departure=0.5, is_day_off=False, is_unusual=False)
    warehouse.update_rows("severity_daily", {"label_level": 4}, is_unusual=True)
    warehouse.insert_row("stages", stage="user_models", status="done", is_stale=False)
    return summarize_warehouse(warehouse)


EXPECTED_FINDINGS = {
    "warehouse": [
        "50,000 readings from 50 meters, from 1 January 2019 to 31 May 2020. "
        "Another 3 (under 0.1%) were set aside. clean.rejected_readings says why."
    ],
    "cooling": [
        f"50% of homes showed cooling in summer {year} "
        "(30 of the 60 that could be judged; 90% interval 40 to 60%)."
        for year in (2021, 2022)
    ],
    "clusters": [
        "The 60 homes fall into 2 clusters. AC is the share of homes that cool.",
        "Cluster 1 has 35 homes: group of 35 homes.",
        "Cluster 2 has 25 homes: group of 25 homes.",
    ],
    "rewards": [
        f"Cluster {cluster_id}'s response shrank; it is too early to say if that will last "
        "(changed). From 22 to 32 °C UTCI, a home's use rose by 0.40 kW in summer 2021. "
        "That rise moved by -0.150 kW in summer 2022 (90% interval -0.190 to -0.110)."
        for cluster_id in (1, 2)
    ],
    "counterfactual": [
        "Residential electricity use was 10.0% above expected in lockdown "
        "(90% interval +8.0 to +12.0%).",
        "The change in residential electricity use was uneven across 2 areas in lockdown. "
        "It was 3.0 points higher for each standard deviation of “Social vulnerability (SVI)” "
        "(90% interval +2.0 to +4.0).",
    ],
    "severity": [
        "On 31 May 2020, the highest level in any area was 0 out of 5 (90% interval 0 to 1), "
        "where 0 is normal. Of 2 areas, 2 stood at 0.",
        "No episode of raised severity was under way. The record has 2 episodes from "
        "10 March 2020, up to level 3. Episodes occurred in 2 areas.",
        "On 31 May 2020, use was within its usual range. "
        "It was outside that range on 28% of days after the baseline.",
        "Tested on later months, the level was off by 0.40 on average (90% interval 0.30 to 0.50). "
        "The best guess without the meters was off by 0.90. In that test, from 1 April 2020, "
        "a constant was off by 0.90 and the calendar by 1.25.",
    ],
    "user_models": [],
}


@pytest.mark.parametrize("stage_name", EXPECTED_FINDINGS)
def test_sentences_state_the_table_values(findings, stage_name):
    assert findings[stage_name] == EXPECTED_FINDINGS[stage_name]


def test_small_groups_are_not_suppressed():
    area = Area("POD555", 1, -20.0, "other", first_meter_id="POD555")
    findings = summarize_warehouse(SyntheticWarehouse([area], [(2,)]))
    assert findings["counterfactual"][0].startswith("Electricity use was 20.0% below expected")
    assert findings["clusters"] == ["The 2 homes form a single cluster: group of 2 homes."]
    assert all(findings[stage_name] for stage_name in MODEL_STAGES)


def test_meter_ids_are_redacted_in_area_names_and_building_types():
    warehouse = SyntheticWarehouse([Area("shop-POD555", 2, first_meter_id="POD555")])
    warehouse.update_rows("severity_episodes", end_date=None)
    warehouse.tables["clean.meters"] = warehouse.tables["clean.meters"].with_columns(
        building_type=pl.Series(["flat POD555", "house"])
    )
    findings = summarize_warehouse(warehouse)
    assert "An episode was under way in Unnamed area 1" in findings["severity"][1]
    assert findings["warehouse"][-1] == "Building types are classed as residential (house, ...)."
    assert "POD" not in str(findings)


def test_lists_are_not_truncated():
    findings = summarize_warehouse(SyntheticWarehouse(clusters=[(10,)] * 14))
    assert (len(findings["clusters"]), len(findings["rewards"])) == (15, 14)


def test_caveats_follow_the_result_that_they_apply_to():
    warehouse = SyntheticWarehouse(AREAS, [(30,), (20,)])
    warehouse.update_rows(
        "impacts", {"period": "lockdown"}, days=10, coverage=0.24, is_reliable=False
    )
    warehouse.update_rows("cluster_profiles", {"cluster_id": 2}, is_reliable=False)
    warehouse.update_rows("behaviour_shifts", {"cluster_id": 1}, is_provisional=True)
    warehouse.update_rows(
        "severity_daily", {"area_id": "north"}, predicted_level=4, is_reliable=False
    )
    warehouse.update_rows("severity_episodes", {"area_id": "north"}, is_reliable=False)
    findings = summarize_warehouse(warehouse)
    caveat = "This figure missed a quality check."
    assert findings["counterfactual"][0].endswith(
        f"{caveat} It rests on 10 days, 24% of the period's readings."
    )
    assert [caveat in sentence for sentence in findings["clusters"]] == [False, False, True]
    assert ["provisional" in sentence for sentence in findings["rewards"]] == [True, False]
    assert findings["severity"][0].endswith(
        f"{caveat} The highest reliable level was 0 (90% interval 0 to 1)."
    )
    assert findings["severity"][1].endswith("The levels are reliable in 1 episode.")


def test_latest_month_is_described_if_there_is_no_phase():
    warehouse = SyntheticWarehouse([Area("north", 9, 1.5)])
    warehouse.tables["results.impacts"] = warehouse.tables["results.impacts"].filter(
        period_kind="month"
    )
    assert summarize_warehouse(warehouse)["counterfactual"] == [
        "Residential electricity use was not clearly different in May 2020 "
        "(+1.5%, 90% interval -0.5 to +3.5%)."
    ]


def test_net_effect_against_a_small_comparison_group_is_described():
    warehouse = SyntheticWarehouse([Area("t=peak", 30, -7.0), Area("t=flat", 2)])
    findings = summarize_warehouse(warehouse.convert_areas_to_groups("t=peak", ["t=flat"]))
    assert findings["counterfactual"][1] == (
        "For “T: peak”, residential electricity use was 7.0% below expected in lockdown "
        "once the change for “T: flat” is taken out (90% interval -9.0 to -5.0%)."
    )


def test_inconclusive_results_state_their_reason():
    warehouse = SyntheticWarehouse(AREAS, [(30,)])
    warehouse.update_rows("behaviour_shifts", verdict="inconclusive", season=None, change_kw=None)
    warehouse.update_rows(
        "cooling_seasons", {"season": "summer_2022"}, judged_homes=0, ac_share=None
    )
    warehouse.insert_row("cooling", season="summer_2022", reason="too_few_hot_days")
    warehouse.update_rows("severity_daily", {"area_id": "north"}, basis="no_signal")
    findings = summarize_warehouse(warehouse)
    assert findings["rewards"][0].startswith("Cluster 1 cannot be judged (inconclusive).")
    assert findings["rewards"][0].endswith("There is no later season.")
    assert findings["cooling"][1] == (
        "In summer 2022, no home could be judged for cooling (too_few_hot_days)."
    )
    assert findings["severity"][1].startswith("In 1 of 2 areas use does not follow mobility")
    assert findings["severity"][1].endswith("no better than a constant.")


def test_only_significant_income_gaps_are_described():
    warehouse = SyntheticWarehouse(clusters=[(30,)])
    for season, low in (("summer_2021", 0.5), ("summer_2022", -0.5)):
        warehouse.insert_row(
            "cooling_income_gap", season=season, gap_c=1.5, gap_c_low=low, gap_c_high=2.5
        )
    assert summarize_warehouse(warehouse)["cooling"][2:] == [
        "Homes in the poorest areas started cooling when it was 1.5 °C warmer than in the richest "
        "in summer 2021 (+1.5 °C, 90% interval +0.5 to +2.5 °C)."
    ]


def test_rejections_are_counted_by_cause_even_if_no_reading_is_accepted():
    warehouse = SyntheticWarehouse()
    reasons = ["conflict", "overlap", "bad_value", "nonexistent_time", "duplicate"]
    warehouse.tables["clean.rejected_readings"] = pl.DataFrame({"reason": reasons})
    warehouse.tables["results.data_quality"] = warehouse.tables["results.data_quality"].clear()
    assert summarize_warehouse(warehouse)["warehouse"] == [
        "0 readings from 0 meters. Another 5 (100.0%) were set aside. "
        "clean.rejected_readings says why.",
        "2 of those contradict others in the same file, so neither side is used.",
        "1 of those cannot be read.",
        "1 of those are stamped in an hour that the clock skipped: check `clock`.",
    ]


@pytest.mark.parametrize("status", ["not_run", "skipped", "failed", "done"])
def test_stage_with_empty_tables_has_no_findings(status):
    findings = summarize_warehouse(SyntheticWarehouse().update_rows("stages", status=status))
    assert not any(findings[stage_name] for stage_name in MODEL_STAGES)


@pytest.mark.parametrize("state", [{"is_stale": True}, {"status": "failed"}])
def test_outdated_schema_affects_only_its_own_stage(state):
    warehouse = SyntheticWarehouse(AREAS, [(30,)]).update_rows("stages", **state)
    warehouse.tables["results.reward_fits"] = pl.DataFrame({"cluster": [1]})
    warehouse.tables["results.cooling_seasons"] = warehouse.tables["results.cooling_seasons"].drop(
        "cooling_homes"
    )
    del warehouse.tables["results.severity_episodes"]
    findings = summarize_warehouse(warehouse)
    assert [name for name in MODEL_STAGES if findings[name]] == ["clusters", "counterfactual"]


def test_missing_table_of_a_current_stage_raises():
    warehouse = SyntheticWarehouse()
    del warehouse.tables["results.cooling_seasons"]
    with pytest.raises(duckdb.CatalogException, match="cooling_seasons"):
        summarize_warehouse(warehouse)
