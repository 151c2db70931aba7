"""The Green Button XML and CSV readers, on synthetic files."""

from datetime import datetime

from meterhouse.orchestration.ingest.parsers import limits
from tests.support.studies import expect_error
from tests.unit.ingest.helpers import add_utc_column, ingest_file, sum_by_series

XML_FORMAT, CSV_FORMAT = 'format = "green_button_xml"\n', 'format = "green_button_csv"\n'
START_UNIX_SECONDS = 1_577_836_800  # 2020-01-01T00:00Z


def build_entry(resource_type, url, body="", related_url=""):
    links = f'<link rel="self" href="{url}"/><link rel="related" href="{related_url}"/>'
    return f"<entry>{links}<content><e:{resource_type}>{body}</e:{resource_type}></content></entry>"


def build_usage_point(usage_point_id, service_code=0):
    service = f"<ServiceCategory><kind>{service_code}</kind></ServiceCategory>"
    return build_entry("UsagePoint", f"RetailCustomer/77/UsagePoint/{usage_point_id}", service)


def build_series(usage_point_id, series_id, values, interval_seconds=3600, **reading_type_fields):
    url = f"RetailCustomer/77/UsagePoint/{usage_point_id}/MeterReading/{series_id}"
    fields = {"uom": 72} | reading_type_fields
    reading_type = "".join(f"<{name}>{code}</{name}>" for name, code in fields.items())
    readings = "".join(
        f"<IntervalReading><cost>9</cost><timePeriod><duration>{interval_seconds}</duration>"
        f"<start>{START_UNIX_SECONDS + index * interval_seconds}</start></timePeriod>"
        f"<value>{value}</value></IntervalReading>"
        for index, value in enumerate(values)
    )
    return (
        build_entry("IntervalBlock", f"{url}/IntervalBlock/1", readings)
        + build_entry("MeterReading", url, related_url=f"ReadingType/{series_id}")
        + build_entry("ReadingType", f"ReadingType/{series_id}", reading_type)
    )


def ingest_feed(directory, *entries, options="", prolog=""):
    feed = prolog + "\n".join(['<feed xmlns:e="http://naesb.org/espi">', *entries, "</feed>"])
    return ingest_file(directory, "readings", feed, XML_FORMAT + options, "feed.xml")


def test_xml_series_uses_its_direction_unit_and_multiplier(tmp_path):
    rows = ingest_feed(
        tmp_path,
        build_usage_point("1"),
        build_series("1", 1, [1000, 2000], flowDirection=1),
        build_series("1", 2, [4], flowDirection=19, powerOfTenMultiplier=3),
        build_usage_point("2", service_code=1),
        build_series("2", 3, [2000], 86_400, uom=169, powerOfTenMultiplier=-3),
    )
    assert sum_by_series(rows) == {
        ("77-1", "electricity"): 3,
        ("77-1", "electricity_export"): 4,
        ("77-2", "gas"): 58.6142,
    }
    assert add_utc_column(rows)["utc", "interval_minutes"].row(0) == (datetime(2020, 1, 1), 60)
    assert rows.select("line", "cell").is_unique().all()


def test_xml_redundant_and_unsupported_series_are_not_selected(tmp_path):
    rows = ingest_feed(
        tmp_path,
        build_usage_point("1"),
        build_series("1", 1, [1000] * 24),
        build_series("1", 2, [24_000, 5000], 86_400),
        build_series("1", 3, [700], flowDirection=4),
        build_series("1", 4, [900], uom=38),
        build_series("1", 5, [123_456], accumulationBehaviour=1),
        build_series("1", 6, [720_000], 31 * 86_400),
    )
    assert sum_by_series(rows) == {("77-1", "electricity"): 29}
    assert len(rows.filter(problem="not_selected")) == 5


def test_xml_calorific_value_applies_only_to_gas_by_volume(tmp_path):
    entries = (
        build_usage_point("1"),
        build_series("1", 1, [1]),
        build_usage_point("2", service_code=1),
        build_series("2", 2, [100], uom=119),
    )
    with expect_error("invalid_unit", "line 5: gas in ft3 requires a calorific value"):
        ingest_feed(tmp_path, *entries)
    with expect_error("invalid_unit", "line 3: `kwh_per_m3` is only for gas"):
        ingest_feed(tmp_path, *entries, options="kwh_per_m3 = 10")
    rows = ingest_feed(tmp_path, *entries, options='kwh_per_m3 = 10\nwhere = { service = "gas" }')
    assert sum_by_series(rows) == {("77-2", "gas"): 2.831685}


def test_malformed_xml_is_rejected(tmp_path):
    with expect_error("malformed_file", "DOCTYPE"):
        ingest_feed(tmp_path, "&a;", prolog='<!DOCTYPE feed [<!ENTITY a "text">]>')
    with expect_error("malformed_file", "line 3: the file is not well-formed"):
        ingest_feed(tmp_path, "<entry>")
    with expect_error("malformed_file", "nested more than"):
        ingest_feed(tmp_path, "<a>" * 100)
    with expect_error("malformed_file", "line 4: this MeterReading is linked to no UsagePoint"):
        ingest_feed(
            tmp_path, build_usage_point("1"), build_usage_point("2"), build_series("3", 1, [1])
        )


def test_xml_over_size_limit_is_rejected_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_XML_BYTES", 10)
    with expect_error("file_too_large", "the limit for XML"):
        ingest_feed(tmp_path, "<malformed")


def test_csv_import_and_export_keep_interval_across_clock_change(tmp_path):
    content = """Account Number,0042
Service,Service 1

TYPE,DATE,START TIME,END TIME,IMPORT (kWh),EXPORT (kWh),COST
Electric usage,2024-03-10,01:30,01:45,1,0.5,$1
Electric usage,2024-03-10,01:45,03:00,2,0.25,$1
Electric usage,2024-03-10,03:00,03:15,4,0,$1
"""
    rows = ingest_file(tmp_path, "readings", content, CSV_FORMAT)
    meter_id = "0042 Service 1"
    assert sum_by_series(rows) == {
        (meter_id, "electricity"): 7,
        (meter_id, "electricity_export"): 0.75,
    }
    assert set(rows["interval_minutes"]) == {15}


def test_csv_without_times_or_account_is_daily_and_requires_meter_id(tmp_path):
    content = "TYPE,DATE,USAGE,UNITS\nNatural gas usage,2024-01-05,2,therms\n"
    with expect_error("invalid_id", "Set `meter_id`"):
        ingest_file(tmp_path, "readings", content, CSV_FORMAT)
    rows = ingest_file(tmp_path, "readings", content, CSV_FORMAT + 'meter_id = "main"')
    assert sum_by_series(rows) == {("main", "gas"): 58.6142}
    assert rows["interval_minutes"].to_list() == [1440]
