"""One study with every type of reference data, built once."""

import itertools
import random
import shutil
import statistics
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from tests.support.studies import build_study, query_rows, write_files

STUDY_TOML = """
timezone = "UTC"
building_classes = { dormitory = "commercial" }
meters = [{ path = "meters.csv" }]
weather = [{ path = "weather/*.csv" }]
income = [{ path = "income.csv" }]
mobility = [{ path = "google.csv", format = "google", place = "Texas" }]
contracts = [{ path = "contracts.csv" }]
prices = [{ path = "prices.csv" }, { path = "pun.csv", index = "PUN", per = "MWh" }]
[[readings]]
path = "readings.csv"
[[areas]]
path = "areas.csv"
[[areas]]
path = "svi.csv"
format = "svi"
crosswalk = "tract_zip.csv"
[[areas]]
path = "race.csv"
crosswalk = "zip_tract.csv"
shares = ["hispanic"]
population = "total"
"""
EVENING, DAYTIME = (1, 1, 1, 1, 3, 5), (1, 1, 4, 4, 2, 1)
PROFILES_BY_TYPE = {
    "house": EVENING,
    "flat": EVENING,
    "office": DAYTIME,
    "shop": DAYTIME,
    "dormitory": EVENING,
}
_rng = random.Random(0)
TEMPERATURES_WITH_GAPS = [0.0]
for _ in range(30):
    TEMPERATURES_WITH_GAPS += [None] * _rng.randint(1, 8) + [
        _rng.uniform(0, 30) for _ in range(_rng.randint(1, 60))
    ]
STRESS_CATEGORIES = {
    46.1: "extreme heat stress",
    46: "very strong heat stress",
    38: "strong heat stress",
    32: "moderate heat stress",
    26: "no thermal stress",
    9: "no thermal stress",
    8.9: "slight cold stress",
    -0.1: "moderate cold stress",
    -13.1: "strong cold stress",
    -27.1: "very strong cold stress",
    -40.1: "extreme cold stress",
}
REFERENCE_FILES = {
    "income.csv": "area_id,year,bracket,taxpayers,total_income\nx,2020,low,30,300\n"
    "x,2020,high,10,900\nx,2020,top,,\n",
    "google.csv": "country_region,sub_region_1,sub_region_2,date,"
    "retail_and_recreation_percent_change_from_baseline\nUS,,,2021-01-01,-1\n"
    "US,Texas,,2021-01-01,-30\nUS,Texas,,2021-01-02,\nUS,Texas,Travis,2021-01-02,-50\n",
    "areas.csv": "area_id,gvi\nx,0.1234567890123\n",
    "svi.csv": "FIPS,E_TOTPOP,RPL_THEMES\n1001000100,1000,0.2\n1001000200,3000,0.6\n"
    "1001000300,500,-999\n",
    "tract_zip.csv": "TRACT,ZIP,RES_RATIO\n1001000100,501,1\n1001000200,501,0.5\n"
    "1001000200,502,0.5\n1001000300,502,0.25\n1001000300,503,0.75\n1001000400,503,1\n",
    "race.csv": "area_id,total,hispanic\n010010001001,100,10\n010010001002,300,190\n"
    "010010002001,50,5\n010010002002,-666666666,-666666666\n",
    "zip_tract.csv": "ZIP,TRACT,RES_RATIO\n00501,01001000100,0.75\n00501,01001000200,0.25\n",
    "prices.csv": "meter_id,month,component,price_per_kwh\n,2021-01,energy,0.2\n"
    ",2021-01,network,0.05\nflat,2021-02,,0.9\nflat,2021-02,energy,0.7\n",
    "pun.csv": "month,price_per_kwh\n2021-01,60\n",
    "contracts.csv": """meter_id,start,end,component,price_per_kwh,fee_per_month,index
house,2019-05-01,,energy,0.10,,
house,2019-05-01,,dispatch,0.02,,
house,2021-02-08,,energy,0.20,,
flat,2021-01-01,,energy,0.10,14.88,
office,2021-01-01,,spread,0.01,,pun
shop,2021-01-01,2021-01-10,energy,0.30,,
dormitory,2021-01-01,,energy,,,
dormitory,2021-01-01,,dispatch,0.02,,
""",
}


def build_weather_file(area_id, **columns):
    table = pl.DataFrame(columns, strict=False)
    timestamps = pl.lit(datetime(2021, 1, 1)) + pl.duration(hours=pl.int_range(pl.len()))
    return {
        f"weather/{area_id}.csv": table.with_columns(
            area_id=pl.lit(area_id), timestamp=timestamps
        ).write_csv()
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    hours = [datetime(2021, 1, 1) + timedelta(hours=index) for index in range(24 * 59)]
    readings = [
        f"{building_type},{hour},{profile[hour.hour // 4] * (1 + 99 * (building_type == 'office'))}"
        for building_type, profile in PROFILES_BY_TYPE.items()
        for hour in hours
    ]
    files = {
        "study.toml": STUDY_TOML,
        "readings.csv": "\n".join(["meter_id,timestamp,value", *readings]),
        "meters.csv": "meter_id,area_id,building_type\n"
        + "".join(f"{name},x,{name}\n" for name in PROFILES_BY_TYPE),
        **REFERENCE_FILES,
        **build_weather_file("categories", temperature_c=[10] * 11, utci_c=list(STRESS_CATEGORIES)),
        **build_weather_file("gaps", temperature_c=[0, *[None] * 5, 6, *[None] * 6, 20]),
        **build_weather_file("random-gaps", temperature_c=TEMPERATURES_WITH_GAPS),
        **build_weather_file("given", temperature_c=[10, 10, None, 10], utci_c=[4, None, 6, 7]),
        **build_weather_file("no-humidity", temperature_c=[25], wind_speed_ms=[3]),
        **build_weather_file(
            "full", temperature_c=[25], dew_point_c=[9], wind_speed_ms=[3], irradiance_wm2=[0]
        ),
    }
    return build_study(write_files(tmp_path_factory.mktemp("reference_data"), files))


def query_utci(study, area, columns):
    return query_rows(
        study, f"select {columns} from clean.utci_hourly where area_id = ? order by hour_utc", area
    )


def test_stress_category_boundaries(study):
    assert dict(query_utci(study, "categories", "utci_c, stress_category")) == STRESS_CATEGORIES


def test_basis_lists_defaulted_inputs(study):
    assert {
        area: query_utci(study, area, "basis")[0][0]
        for area in ("given", "full", "no-humidity", "gaps")
    } == {
        "given": "given",
        "full": "computed",
        "no-humidity": "computed with reference humidity, radiation",
        "gaps": "computed with reference humidity, wind, radiation",
    }


def test_gaps_are_interpolated_at_any_hour_of_day(study):
    observed_hours = [
        hour for hour, value in enumerate(TEMPERATURES_WITH_GAPS) if value is not None
    ]
    expected = [TEMPERATURES_WITH_GAPS[0]]
    for start, end in itertools.pairwise(observed_hours):
        steps = range(1, end - start + 1) if end - start <= 6 else [end - start]
        expected += [
            TEMPERATURES_WITH_GAPS[start]
            + (TEMPERATURES_WITH_GAPS[end] - TEMPERATURES_WITH_GAPS[start]) * step / (end - start)
            for step in steps
        ]
    sql = """select temperature_c from clean.weather_hourly
        where area_id = 'random-gaps' order by hour_utc"""
    assert [value for (value,) in query_rows(study, sql)] == pytest.approx(expected, abs=1e-5)


def test_five_hour_gap_is_interpolated_and_six_hour_gap_is_not(study):
    sql = """select temperature_c, is_filled from clean.weather_hourly
        where area_id = ? order by hour_utc"""
    filled = [(degrees, True) for degrees in range(1, 6)]
    assert query_rows(study, sql, "gaps") == [(0, False), *filled, (6, False), (20, False)]
    assert [flag for (flag,) in query_utci(study, "gaps", "is_filled")] == [
        False,
        *[True] * 5,
        False,
        False,
    ]
    assert [flag for _, flag in query_rows(study, sql, "given")] == [False, False, True, False]
    assert query_utci(study, "given", "utci_c, is_filled") == [
        (4, False),
        (5, True),
        (6, False),
        (7, False),
    ]


def test_crosswalk_sums_counts_and_averages_rates(study):
    areas = {(area, name): value for area, name, value in query_rows(study, "from clean.areas")}
    assert areas.pop(("x", "gvi")) == 0.1234567890123
    # 00503 is mostly a tract that the file lacks, so it has no value.
    assert areas == pytest.approx(
        {
            ("00501", "e_totpop"): 2500,
            ("00502", "e_totpop"): 1625,
            ("00501", "rpl_themes"): (1000 * 0.2 + 1500 * 0.6) / 2500,
            ("00502", "rpl_themes"): 0.6,
            ("00501", "hispanic_share"): 0.75 * 0.5 + 0.25 * 0.1,
        }
    )


def test_suppressed_income_and_mobility_are_null(study):
    assert query_rows(
        study, "select bracket, share, mean_income from clean.income order by all"
    ) == [
        ("high", 0.25, 90),
        ("low", 0.75, 10),
        ("top", None, None),
    ]
    sql = "select retail_recreation_pct from clean.mobility where area_id = 'x' order by date"
    assert query_rows(study, sql) == [(-30,), (None,)]


def test_contracts_convert_to_monthly_prices(study):
    rows = query_rows(study, "from clean.prices where month < ?", date(2021, 3, 1))
    prices = {(meter, month.month): price for meter, month, price, _ in rows if month.year == 2021}
    # The office's index has no value for February, the shop's contract has ended, and the
    # dormitory's lacks a component.
    assert prices == pytest.approx(
        {
            (None, 1): 0.25,
            ("house", 1): 0.12,
            ("house", 2): (7 * 0.12 + 21 * 0.20) / 28,
            ("flat", 1): 0.10 + 14.88 / (31 * 4 * sum(EVENING)),
            ("flat", 2): 0.9,
            ("office", 1): 0.07,
            ("shop", 1): 0.30,
        }
    )


def test_misclassified_building_type_is_flagged(study):
    table = "marts.building_type_correlations"
    pairs = {
        (building_type, other_type): correlation
        for building_type, other_type, correlation in query_rows(
            study, f"select building_type, other_type, correlation from {table}"
        )
    }
    assert len(pairs) == 20
    assert pairs["office", "shop"] == pairs["dormitory", "house"] == 1
    assert pairs["house", "shop"] == pytest.approx(
        statistics.correlation(EVENING, DAYTIME), abs=1e-5
    )
    assert query_rows(
        study, f"select distinct building_type from {table} where not fits_class"
    ) == [("dormitory",)]
    sql = "select detail from results.checks where code = 'building_types_fit_their_class'"
    assert query_rows(study, sql)[0][0].startswith("1 building type(s)")


def test_changed_building_types_rebuild_no_partition(study, tmp_path):
    study_copy = shutil.copytree(study, tmp_path / "study_copy")

    def get_profile_mtimes():
        return {
            file.name: file.stat().st_mtime_ns
            for file in study_copy.rglob("*meter_profiles-2021-*")
        }

    original_mtimes = get_profile_mtimes()
    build_study(
        write_files(study_copy, {"meters.csv": "meter_id,building_type\nflat,villa\nhouse,hut\n"})
    )
    sql = "select building_type, correlation, points from marts.building_type_correlations"
    assert query_rows(study_copy, sql) == [("hut", 1, 24), ("villa", 1, 24)]
    assert get_profile_mtimes() == original_mtimes != {}


def test_descending_weather_keeps_order_in_repeated_hour(tmp_path):
    hours = [f"2021-10-31 {hour:02d}:00,{value}\n" for value, hour in enumerate([0, 1, 2, 2, 3, 4])]
    lines = [f"a,{line}" for line in hours] + [f"b,{line}" for line in reversed(hours)]
    files = {
        "study.toml": 'timezone = "Europe/Rome"\nreadings = [{ path = "r.csv" }]\n'
        'weather = [{ path = "w.csv" }]',
        "r.csv": "meter_id,timestamp,value\nm,2021-10-31 00:00,1\nm,2021-10-31 01:00,1\n",
        "w.csv": "area_id,timestamp,temperature_c\n" + "".join(lines),
    }
    sql = "select list(temperature_c order by hour_utc) from clean.weather_hourly group by area_id"
    assert query_rows(build_study(write_files(tmp_path, files)), sql) == [([0, 1, 2, 3, 4, 5],)] * 2
