"""The dbt models that are inputs of the severity stage."""

from datetime import date, datetime, timedelta

import pytest
from pytest import approx

from tests.support.studies import build_study, query_rows, write_files

START = datetime(2020, 1, 1)
HOUR_COUNT = 12_000
MOBILITY_CHANGES_PCT = [3, 0, -1, -20, -21, -40, -41, -60, -61, -80, -81, ""]


def format_hourly_csv(header, series_id, values):
    rows = (
        f"{series_id},{START + timedelta(hours=hour)},{value}\n"
        for hour, value in enumerate(values)
    )
    return f"{header}\n" + "".join(rows)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    volumes = [0.1 + hour % 7 / 100 for hour in range(HOUR_COUNT)]
    volumes[100], volumes[200:203], volumes[5000:5030] = 50, [0] * 3, [0] * 30
    mobility = [
        f"north,2020-02-{day},{change}\n" for day, change in enumerate(MOBILITY_CHANGES_PCT, 15)
    ]
    mobility += [f"south,2021-01-{day},-70\n" for day in range(13, 22)]
    files = {
        "study.toml": """
            timezone = "UTC"
            readings = [
              { path = "heat.csv", commodity = "hot_water" },
              { path = "volume.csv", commodity = "hot_water", unit = "m3" },
            ]
            meters = [{ path = "meters.csv" }]
            weather = [{ path = "weather.csv" }]
            mobility = [{ path = "mobility.csv" }]
        """,
        "heat.csv": format_hourly_csv("meter_id,timestamp,value", "heated", [10] * 120),
        "volume.csv": format_hourly_csv("meter_id,timestamp,value", "metered", volumes),
        "meters.csv": "meter_id,area_id,occupants\nheated,north,20\nmetered,south,\n",
        "weather.csv": format_hourly_csv(
            "area_id,timestamp,temperature_c", "north", [0] * 24 + [20] * 24 + [-30] * 24
        ),
        "mobility.csv": "area_id,date,retail_recreation_pct\n" + "".join(mobility),
    }
    return build_study(write_files(tmp_path_factory.mktemp("hot_water"), files))


@pytest.mark.parametrize(
    ("hour", "cold_water_c", "volume_m3"),
    [
        (23, 9.3333, 0.189500),  # 36 MJ / (4.16 MJ x 45.6667)
        (35, 12.0003, 0.201254),  # half a day at 0 C and half at 20
        (47, 14.6673, 0.214562),
        (71, 4, 0.169683),  # colder than the model was fitted for
    ],
)
def test_heat_converts_to_expected_volume(study, hour, cold_water_c, volume_m3):
    (actual,) = query_rows(
        study,
        "select cold_water_c, volume_m3, volume_m3_per_occupant from clean.hot_water_hourly "
        "where meter_id = 'heated' and hour_utc = ?",
        START + timedelta(hours=hour),
    )
    assert actual == approx((cold_water_c, volume_m3, volume_m3 / 20), abs=1e-6)


def test_heat_without_weather_has_null_volume(study):
    sql = (
        "select distinct volume_m3 from clean.hot_water_hourly where heat_kwh > 0 and hour_utc > ?"
    )
    assert query_rows(study, sql, START + timedelta(hours=72)) == [(None,)]


def test_spike_is_capped_and_only_long_zero_run_is_shutdown(study):
    assert query_rows(
        study,
        "select max(uncapped_m3), max(volume_m3), count_if(is_shutdown) "
        "from clean.hot_water_hourly where meter_id = 'metered'",
    ) == [(50, approx(0.16), 30)]


def test_labels_follow_thresholds_and_suppressed_day_is_null(study):
    sql = "select label_level from clean.severity_labels where area_id = 'north' and date >= ?"
    levels = [level for (level,) in query_rows(study, sql + " order by date", date(2020, 2, 14))]
    assert levels == [0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, None]


def test_label_is_null_before_series_that_starts_in_crisis(study):
    sql = "select label_level from clean.severity_labels where area_id = 'south' and date = ?"
    assert query_rows(study, sql, date(2020, 4, 1)) == [(None,)]
