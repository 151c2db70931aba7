"""Readings in every layout, through ingestion and dbt. One study has a meter for each case."""

import gzip
import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter
from pytest import approx

from tests.support.studies import build_study, query_rows, write_files

ROME = ZoneInfo("Europe/Rome")
HEADER = "meter_id,timestamp,value\n"
DAY = datetime(2021, 6, 15)
DAY_UTC = datetime(2021, 6, 14, 22)
SPRING_UTC, AUTUMN_UTC = datetime(2021, 3, 27, 23), datetime(2021, 10, 30, 22)


def format_rows(meter_id, start, interval_minutes, values):
    """Return evenly spaced CSV rows, omitting each one whose value is "gap"."""
    return "".join(
        f"{meter_id},{start + timedelta(minutes=interval_minutes * index)},{value}\n"
        for index, value in enumerate(values)
        if value != "gap"
    )


def convert_to_local_time(utc_time):
    return utc_time.replace(tzinfo=UTC).astimezone(ROME).replace(tzinfo=None)


def list_local_rows(meter_id, start_utc, hour_count, shift_hours=0):
    """Return hourly CSV rows with local timestamps and the values 1, 2, 3..."""
    times = (start_utc + timedelta(hours=index + shift_hours) for index in range(hour_count))
    return [
        f"{meter_id},{convert_to_local_time(time)},{value}\n" for value, time in enumerate(times, 1)
    ]


def format_period_rows(meter_id, day, periods):
    return "".join(
        f"{meter_id};{day};{period};{value},0\n" for value, period in enumerate(periods, 1)
    )


def format_hour_ending_rows(meter_id, day, hours):
    return "".join(
        f"{meter_id},{day} {hour:02d}:00,{value}\n" for value, hour in enumerate(hours, 1)
    )


BUILDING_CLASSES = {
    "Two storey house": "residential",
    "Maisonette": "residential",
    "Grocery store": "commercial",
    "Public house": "commercial",
    "Warehouse": "commercial",
    "Industrial unit": "other",
    "Non-residential": "other",
}
FILES = {
    "meters.csv": "meter_id,building_type\n"
    + "".join(
        f"type{index},{building_type}\n" for index, building_type in enumerate(BUILDING_CLASSES)
    ),
    "plain/1.csv": HEADER
    + format_rows("0042", DAY, 15, [0.25] * 96)
    + format_rows("minutes", DAY, 1, [0.01] * 120)
    + format_rows("net", DAY, 60, [-1.5, 0, 2])
    + format_rows("with-gaps", DAY, 15, [1] * 40 + ["gap"] * 6 + [1, "gap"] + [1] * 48)
    + format_rows("interval-shortens", DAY, 60, [4] * 29)
    + format_rows("interval-shortens", DAY + timedelta(hours=29), 15, [1] * 76)
    + format_rows("interval-lengthens", DAY, 15, [1] * 84)
    + format_rows("interval-lengthens", DAY + timedelta(hours=21), 60, [4] * 27)
    + format_rows("four-hourly", DAY, 240, [8] * 6)
    + format_rows("daily", datetime(2021, 3, 26), 1440, [24, 24, 23, 24])
    + "".join(list_local_rows("spring", SPRING_UTC, 23))
    + "spring,2021-03-28 02:00,99\n"
    + "".join(list_local_rows("autumn", AUTUMN_UTC, 25))
    + "".join(row * 2 for row in list_local_rows("autumn-twice", AUTUMN_UTC, 25))
    + "".join(
        row.rsplit(",", 1)[0] + ",1\n" for row in list_local_rows("autumn-equal", AUTUMN_UTC, 25)
    )
    + format_rows("repeats", DAY, 60, [1, 2, 3])
    + format_rows("repeats", DAY, 60, [1, 9])
    + format_rows("corrected", DAY, 15, [1] * 96)
    + format_rows("coarsened", DAY, 15, [1] * 96)
    + format_rows("patched", DAY, 30, [1] * 48)
    + format_rows("blanked", DAY, 60, [1, 2])
    + format_rows("dirty", DAY, 60, [1, "", "oops", "NaN", 5])
    + "dirty,yesterday,6\n,2021-06-15 07:00,7\n\n,,\nTotal,,1234\n"
    + "offsets,2021-06-15T00:00:00+02:00,1\noffsets,2021-06-14T23:00:00Z,2\n"
    + format_rows("x'); drop table x; --", DAY, 60, [1, 1]),
    "plain/2.csv": HEADER
    + format_rows("corrected", DAY + timedelta(hours=13), 15, [5])
    + format_rows("coarsened", DAY, 60, [7] * 24)
    + format_rows("patched", DAY, 360, [2] * 4)
    + format_rows("blanked", DAY, 60, ["", 2]),
    "plain/newest-first.csv": HEADER
    + "".join(reversed(list_local_rows("reversed", AUTUMN_UTC, 25))),
    "plain/dates.csv": HEADER + "dates,2021-10-31,50\ndates,2021-11-02,48\n",
    "plain/compressed.csv.gz": gzip.compress(
        (HEADER + format_rows("compressed", DAY, 60, [1, 2])).encode()
    ),
    "ends.csv": HEADER
    + "".join(list_local_rows("end-autumn", AUTUMN_UTC, 25, shift_hours=1))
    + "".join(list_local_rows("end-spring", SPRING_UTC, 23, shift_hours=1))
    + format_hour_ending_rows("label-autumn", "2021-10-31", [1, 2, 3, 3, *range(4, 25)])
    + format_hour_ending_rows("label-spring", "2021-03-28", [1, 2, *range(4, 25)]),
    "numbered.csv": "CUPS;Fecha;Hora;kWh\n"
    + format_period_rows("n25", "31/10/2021", range(1, 26))
    + format_period_rows("n23", "28/03/2021", range(1, 24))
    + format_period_rows("n24", "15/06/2021", range(1, 25)),
    "power.csv": HEADER + format_rows("power", DAY, 30, [2000] * 48),
    "flow.csv": HEADER + format_rows("flow", DAY, 60, [2] * 24),
    "gas.csv": HEADER + format_rows("0042", DAY, 60, [2] * 24),
    "fixed.csv": HEADER + format_rows("fixed", DAY, 60, [1, 0, 3]),
    "wide.csv": "time,007,w2\n2021-06-15 00:00,1,\n2021-06-15 01:00,2,4\n",
    "days.csv": "id,date,"
    + ",".join(f"{period // 2}:{period % 2 * 3}0" for period in [*range(1, 48), 0])
    + "\n"
    "by-time,2021-06-15," + ",".join(["0.5"] * 47 + ["1.5"]) + "\n",
    "hours.csv": "id,date," + ",".join(f"H{hour}" for hour in range(1, 26)) + "\n"
    "by-number,2021-10-31," + ",".join(map(str, range(1, 26))) + "\n"
    "by-number,2021-11-01," + ",".join(["1"] * 24) + ",\n",
    "site/p1/data.csv": "timestamp,value\n2021-06-15 00:00,1\n2021-06-15 01:00,2\n",
    "solar.csv": "meter_id,timestamp,value,register\n"
    + "".join(
        f"solar,2021-06-15 0{hour}:00,{value},{channel}\n"
        for hour in (0, 1)
        for value, channel in [(1, "E"), (9, "B")]
    ),
    "register/1.csv": HEADER
    + format_rows("register", DAY, 60, [100, 101, 103, 0, 0, 109, 110, 2, 5, "gap", 9])
    + format_rows("long-fault", DAY, 1440, [50010, 50020, 0, 0, 0, 0, 50070, 50080])
    + format_rows("zero-start", DAY, 60, [0, 50001, 50002, 0, 1, 50005, 50006])
    + format_rows("register-nightly", DAY, 60, [10, 11]),
    "register/2.csv": HEADER
    + format_rows("register-nightly", DAY + timedelta(hours=2), 60, [13, 16]),
    "overlapping.csv": HEADER + format_rows("overlapping", DAY, 30, [1] * 4),
    "study.toml": """
timezone = "Europe/Rome"
holidays = "IT"
meters = [{ path = "meters.csv" }]
readings = [
  { path = "plain/*" },
  { path = "ends.csv", stamp = "end" },
  { path = "numbered.csv", columns = { meter_id = "CUPS", timestamp = "Fecha", period = "Hora", value = "kWh" } },
  { path = "power.csv", unit = "W" },
  { path = "flow.csv", unit = "L/s", commodity = "water" },
  { path = "gas.csv", unit = "m3", commodity = "gas", kwh_per_m3 = 10.5 },
  { path = "fixed.csv", clock = "+10:00", missing = 0 },
  { path = "wide.csv", layout = "meter_columns", columns = { timestamp = "time" } },
  { path = "days.csv", layout = "interval_columns", stamp = "end", columns = { meter_id = "id", timestamp = "date" } },
  { path = "hours.csv", layout = "interval_columns", columns = { meter_id = "id", timestamp = "date" } },
  { path = "site/{meter_id}/*.csv" },
  { path = "solar.csv", columns = { channel = "register" }, exports = "B" },
  { path = "register/*.csv", cumulative = true },
  { path = "overlapping.csv", interval_minutes = 60 },
]
""",  # noqa: E501
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = write_files(tmp_path_factory.mktemp("readings") / "it's [1] é", FILES)
    typed_row = {"meter_id": 7, "timestamp": DAY_UTC.replace(tzinfo=UTC), "value": 0.1}
    pl.DataFrame([typed_row]).cast({"value": pl.Float32}).write_parquet(
        directory / "plain/typed.parquet"
    )
    with xlsxwriter.Workbook(
        directory / "plain/workbook.xlsx", {"default_date_format": "d/m/yy h:mm"}
    ) as workbook:
        workbook.add_worksheet("Notes").write_row(0, 0, ["Exported for the board"])
        sheet = workbook.add_worksheet("Data")
        for row_index, row in enumerate(
            [["Meter ID", "Timestamp", "Value"], ["workbook", DAY, 1.5]], 2
        ):
            sheet.write_row(row_index, 1, row)
        sheet.write_row(4, 1, ["workbook", DAY + timedelta(hours=1), 2.5])
    return build_study(directory)


def query_hours(study, meter_id, commodity="electricity"):
    return query_rows(
        study,
        "select hour_utc, consumption, coverage from clean.meter_hourly "
        "where meter_id = ? and commodity = ? order by 1",
        meter_id,
        commodity,
    )


def build_full_hours(start, values):
    """Return the expected rows of fully covered hours, omitting each one whose value is None."""
    return [
        (start + timedelta(hours=index), approx(value), 1.0)
        for index, value in enumerate(values)
        if value is not None
    ]


def query_reasons(study, meter_id):
    sql = "select reason from clean.rejected_readings where meter_id is not distinct from ?"
    return [
        reason for (reason,) in query_rows(study, sql + " order by source_file, line", meter_id)
    ]


@pytest.mark.parametrize(
    ("meter_id", "start", "values"),
    [
        ("0042", DAY_UTC, [1] * 24),
        ("minutes", DAY_UTC, [0.6] * 2),
        ("net", DAY_UTC, [-1.5, 0, 2]),
        ("interval-shortens", DAY_UTC, [4] * 48),
        ("interval-lengthens", DAY_UTC, [4] * 48),
        ("four-hourly", DAY_UTC, [2] * 24),
        ("daily", datetime(2021, 3, 25, 23), [1] * 95),
        ("dates", AUTUMN_UTC, [2] * 25 + [None] * 24 + [2] * 24),
        ("offsets", DAY_UTC, [1, 2]),
        ("compressed", DAY_UTC, [1, 2]),
        ("7", DAY_UTC, [0.1]),
        ("workbook", DAY_UTC, [1.5, 2.5]),
        ("power", DAY_UTC, [2] * 24),
        ("fixed", datetime(2021, 6, 14, 14), [1, None, 3]),
        ("007", DAY_UTC, [1, 2]),
        ("w2", DAY_UTC, [None, 4]),
        ("by-time", DAY_UTC, [1] * 23 + [2]),
        ("by-number", AUTUMN_UTC, [*range(1, 26), *[1] * 24]),
        ("n24", DAY_UTC, range(1, 25)),
        ("p1", DAY_UTC, [1, 2]),
        ("x'); drop table x; --", DAY_UTC, [1, 1]),
        ("autumn-equal", AUTUMN_UTC, [1] * 25),
        *(
            (meter_id, AUTUMN_UTC, range(1, 26))
            for meter_id in (
                "autumn",
                "autumn-twice",
                "reversed",
                "end-autumn",
                "label-autumn",
                "n25",
            )
        ),
        *(
            (meter_id, SPRING_UTC, range(1, 24))
            for meter_id in ("spring", "end-spring", "label-spring", "n23")
        ),
    ],
)
def test_readings_aggregate_to_expected_hours(study, meter_id, start, values):
    assert query_hours(study, meter_id) == build_full_hours(start, values)


def test_flow_and_gas_units_are_converted(study):
    assert query_hours(study, "flow", "water") == build_full_hours(DAY_UTC, [7.2] * 24)
    assert query_hours(study, "0042", "gas") == build_full_hours(DAY_UTC, [21] * 24)


def test_gap_lowers_coverage_and_is_not_imputed(study):
    hours = {hour.hour: measures for hour, *measures in query_hours(study, "with-gaps")}
    assert 8 not in hours
    assert hours[9] == [1, 0.25]
    assert hours[7] == hours[10] == [4, 1]


def test_duplicate_counts_once_and_conflict_is_rejected(study):
    assert query_hours(study, "repeats") == build_full_hours(DAY_UTC, [1, None, 3])
    assert query_reasons(study, "repeats") == ["conflict", "duplicate", "conflict"]
    assert query_rows(study, "select passed from results.checks where code like 'no_conf%'") == [
        (False,)
    ]


@pytest.mark.parametrize(
    ("code", "row_count"), [("no_conflicting_readings", 6), ("no_unreadable_rows", 4)]
)
def test_failed_warning_reports_row_count_and_query(study, code, row_count):
    ((passed, description, detail),) = query_rows(
        study, "select passed, description, detail from results.checks where code = ?", code
    )
    assert not passed
    assert detail.startswith(f"{row_count} ")
    query = re.search(r'`meterhouse sql DIR "(.+)"`', detail)[1]
    assert len(query_rows(study, query)) == row_count
    assert query in description
    assert "study.toml" in detail


def test_later_file_supersedes_earlier_file(study):
    assert query_hours(study, "corrected") == build_full_hours(DAY_UTC, [4] * 13 + [8] + [4] * 10)
    assert query_reasons(study, "corrected") == ["superseded"]
    assert query_hours(study, "coarsened") == build_full_hours(DAY_UTC, [7] * 24)
    assert query_hours(study, "patched") == build_full_hours(DAY_UTC, [3, 2, 2, 2, 2, 2] * 4)


def test_missing_value_in_later_file_keeps_earlier_value(study):
    assert query_hours(study, "blanked") == build_full_hours(DAY_UTC, [1, 2])


def test_rejected_rows_have_reasons(study):
    assert query_hours(study, "dirty") == build_full_hours(DAY_UTC, [1, None, None, None, 5])
    assert query_reasons(study, "dirty") == [
        "missing_value",
        "bad_value",
        "missing_value",
        "bad_timestamp",
    ]
    assert query_reasons(study, None) == ["missing_meter_id"]
    assert query_reasons(study, "spring") == ["nonexistent_time"]
    assert query_reasons(study, "fixed") == ["declared_missing"]
    assert query_reasons(study, "overlapping") == ["overlap"] * 4


def test_footer_row_is_not_a_meter(study):
    assert query_reasons(study, "Total") == ["bad_timestamp"]
    for table in ("clean.meters", "clean.meter_quality"):
        sql = f"select meter_id from {table} where meter_id in ('Total', 'dirty')"
        assert query_rows(study, sql) == [("dirty",)]


def test_rejected_row_keeps_line_number_and_raw_value(study):
    line = FILES["plain/1.csv"].splitlines().index("dirty,2021-06-15 02:00:00,oops") + 1
    assert query_rows(
        study,
        "select source_file, line, timestamp, unreadable_value from clean.rejected_readings "
        "where reason = 'bad_value'",
    ) == [("plain/1.csv", line, "2021-06-15 02:00:00", "oops")]


def test_exports_are_excluded_from_consumption(study):
    sql = "select sum(consumption) from clean.{} where meter_id = 'solar'"
    assert query_rows(study, sql.format("meter_hourly")) == [(2,)]
    assert query_rows(study, sql.format("export_hourly")) == [(18,)]


def test_register_handles_glitches_resets_gaps_and_file_boundaries(study):
    assert query_hours(study, "register") == build_full_hours(
        DAY_UTC, [1, 2, 2, 2, 2, 1, None, 3, 2, 2]
    )
    assert query_reasons(study, "register") == [
        "register_start",
        "register_glitch",
        "register_glitch",
        "register_reset",
    ]
    assert query_hours(study, "register-nightly") == build_full_hours(DAY_UTC, [1, 2, 3])


def test_cumulative_total_is_not_counted_as_consumption(study):
    assert sum(value for _, value, _ in query_hours(study, "long-fault")) == approx(20)
    assert max(value for _, value, _ in query_hours(study, "zero-start")) == 1


def test_building_types_are_classified_by_keyword(study):
    sql = "select building_type, building_class from clean.meters where meter_id like 'type%'"
    assert dict(query_rows(study, sql)) == BUILDING_CLASSES


def test_marts_aggregate_by_local_date(study):
    assert query_rows(
        study,
        "select local_date, consumption, coverage from marts.meter_daily where meter_id = 'autumn'",
    ) == [(date(2021, 10, 31), 325, 1)]
    assert query_rows(
        study,
        "select hours, consumption, coverage from marts.meter_4hourly "
        "where meter_id = 'autumn' and block = 0",
    ) == [(5, 15, 1)]


def test_calendar_flags_holidays(study):
    assert query_rows(
        study,
        "select distinct weekday, is_holiday, is_working_day from clean.calendar "
        "where local_date = '2021-06-02'",
    ) == [(3, True, False)]


def test_hours_align_to_local_time_with_half_hour_offset(tmp_path):
    toml = 'timezone = "Australia/Adelaide"\n[[readings]]\npath = "r.csv"'
    readings = HEADER + format_rows("m", datetime(2021, 6, 15), 30, [1] * 48)
    study = build_study(write_files(tmp_path, {"study.toml": toml, "r.csv": readings}))
    assert query_hours(study, "m") == build_full_hours(datetime(2021, 6, 14, 14, 30), [2] * 24)
    assert query_rows(study, "select consumption, coverage from marts.meter_daily") == [(48, 1)]
