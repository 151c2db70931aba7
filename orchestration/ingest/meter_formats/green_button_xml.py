"""Reader of Green Button XML (NAESB ESPI), using a streaming SAX parser.

Each IntervalBlock belongs to a MeterReading, which links to a UsagePoint and a ReadingType.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl, Locator

import defusedxml.sax
import polars as pl
from defusedxml import DefusedXmlException

from meterhouse.orchestration.config.readings import EXPORT_COMMODITY, ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.meter_formats.normalization import (
    build_long_table,
    build_where_filter,
    convert_units,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.limits import validate_xml_size
from meterhouse.orchestration.ingest.parsers.numbers import parse_number_columns
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile

RESOURCE_TYPES = ("UsagePoint", "MeterReading", "ReadingType", "IntervalBlock")
MAX_ELEMENT_DEPTH = 40
MAX_INTERVAL_MINUTES = 1500

# Enumerations of the ESPI schema.
SERVICE_CODES = {"0": "electricity", "1": "gas", "2": "water", "4": "heat"}
COMMODITY_CODES = {"1": "electricity", "2": "electricity", "7": "gas", "9": "water"}
UNIT_CODES = {
    "72": "wh",
    "169": "therm",
    "31": "j",
    "132": "btu",
    "42": "m3",
    "119": "ft3",
    "128": "gal",
    "134": "l",
}
UNSPECIFIED, FORWARD_FLOW, NET_FLOW, REVERSE_FLOW = "0", "1", "4", "19"
DELTA_DATA = "4"

INTERVAL_READING_SCHEMA = {"line": pl.Int64, "index_in_block": pl.Int64} | dict.fromkeys(
    ("block_start", "start", "duration", "value"), pl.String
)


@dataclass
class _Entry:
    """An Atom entry of the feed."""

    line_number: int
    resource_type: str = ""
    links: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """URLs by link relation."""
    fields: dict[str, str] = field(default_factory=dict)
    """Element text by `parent/name`."""
    readings: list[tuple] = field(default_factory=list)
    """Rows with `INTERVAL_READING_SCHEMA`."""

    @property
    def url(self) -> str:
        return "".join(self.links["self"][:1])


class _FeedHandler(ContentHandler):
    """Collects the feed's entries without building a tree."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.entry = _Entry(1)
        self.element_stack, self.text = [""], ""
        self.index_in_block = self.reading_line_number = 0

    def setDocumentLocator(self, locator: Locator) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        name, line_number = name.rpartition(":")[2], self.locator.getLineNumber() or 0
        if len(self.element_stack) > MAX_ELEMENT_DEPTH:
            message = f"elements are nested more than {MAX_ELEMENT_DEPTH} levels deep."
            raise InputError(message, line_number, code="malformed_file")
        if name == "entry":
            self.entry = _Entry(line_number)
            self.entries.append(self.entry)
        elif name == "link" and self.element_stack[-1] == "entry":
            self.entry.links[attrs.get("rel", "")].append(attrs.get("href", "").rstrip("/"))
        elif name in RESOURCE_TYPES and self.element_stack[-1] == "content":
            self.entry.resource_type, self.index_in_block = name, 0
        elif name == "IntervalReading":
            self.reading_line_number = line_number
        self.element_stack.append(name)
        self.text = ""

    def characters(self, content: str) -> None:
        self.text += content

    def endElement(self, name: str) -> None:
        name, fields = self.element_stack.pop(), self.entry.fields
        if name == "IntervalReading":
            start, duration, value = (
                fields.pop(key, None)
                for key in ("timePeriod/start", "timePeriod/duration", "IntervalReading/value")
            )
            block_start = fields.get("interval/start")
            self.entry.readings.append(
                (self.reading_line_number, self.index_in_block, block_start, start, duration, value)
            )
            self.index_in_block += 1
        elif text := self.text.strip():
            fields[f"{self.element_stack[-1]}/{name}"] = text
        self.text = ""


class _EntryIndex:
    """Entries by resource type and by URL."""

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries_by_type: dict[str, list[_Entry]] = defaultdict(list)
        self.entries_by_url: dict[tuple[str, str], _Entry] = {}
        for entry in entries:
            self.entries_by_type[entry.resource_type].append(entry)
            for url in entry.links["related"] + entry.links["self"]:
                self.entries_by_url[entry.resource_type, url] = entry

    def resolve_link(self, entry: _Entry, resource_type: str) -> _Entry:
        """Return the entry of `resource_type` that `entry` links to, or whose URL prefixes it."""
        linked_urls = entry.links["related" if resource_type == "ReadingType" else "up"]
        url_prefixes = (entry.url.rsplit("/", depth)[0] for depth in range(3))
        for url in (*linked_urls, *url_prefixes):
            if (resource_type, url) in self.entries_by_url:
                return self.entries_by_url[resource_type, url]
        if len(self.entries_by_type[resource_type]) == 1:
            return self.entries_by_type[resource_type][0]
        message = f"this {entry.resource_type} is linked to no {resource_type}."
        raise InputError(message, entry.line_number, code="malformed_file")


def read_green_button_xml(file: InputFile, config: ReadingsConfig) -> LongTable:
    """Return every IntervalReading. Only non-redundant interval consumption is selected."""
    index = _EntryIndex(_parse_entries(file.path))
    readings, series_metadata = [], {}
    for interval_block in index.entries_by_type["IntervalBlock"]:
        meter_reading = index.resolve_link(interval_block, "MeterReading")
        series_id = id(meter_reading)
        if series_id not in series_metadata:
            metadata = _read_series_metadata(meter_reading, index, file)
            series_metadata[series_id] = {"series_id": series_id} | metadata
        readings += [(*reading, series_id) for reading in interval_block.readings]
    if not readings:
        raise InputError(
            "the feed has no IntervalReading. Download usage data, not bills or account details.",
            code="unsupported_content",
        )
    series = pl.DataFrame(list(series_metadata.values()), infer_schema_length=None)
    rows = pl.DataFrame(readings, INTERVAL_READING_SCHEMA | {"series_id": pl.Int64}, orient="row")
    rows = _add_intervals(rows.join(series, "series_id", maintain_order="left"))
    matches_where = build_where_filter(config, ["usage_point", "service"])
    is_supported = pl.col("is_consumption") & (pl.col("interval_minutes") <= MAX_INTERVAL_MINUTES)
    if rows.filter(is_supported).is_empty():
        raise InputError(
            "the feed has only bills, demand, registers or reactive energy. Download interval "
            "usage.",
            code="unsupported_content",
        )
    rows = _deselect_redundant_series(rows.with_columns(is_selected=matches_where & is_supported))
    rows = rows.with_columns(
        pl.col("value") * 10.0 ** pl.col("exponent"),
        interval_minutes=pl.when(is_supported).then("interval_minutes"),
        meter_id="usage_point",
        cell=pl.int_range(pl.len()).over("line"),
    )
    return build_long_table(convert_units(rows, config, 'service = "gas"'), file)


def _parse_entries(path: Path) -> list[_Entry]:
    validate_xml_size(path)
    handler = _FeedHandler()
    try:
        with path.open("rb") as stream:
            defusedxml.sax.parse(stream, handler, forbid_dtd=True)
    except SAXParseException as error:
        message = f"the file is not well-formed XML ({error.getMessage()})."
        raise InputError(message, error.getLineNumber(), code="malformed_file") from None
    except DefusedXmlException:
        message = "the file has a DOCTYPE, which is not valid in a Green Button feed."
        raise InputError(message, code="malformed_file") from None
    except (LookupError, ValueError) as error:
        message = f"the declared encoding is unsupported ({error}). Save the file as UTF-8."
        raise InputError(message, 1, code="invalid_encoding") from None
    return handler.entries


def _read_series_metadata(
    meter_reading: _Entry, index: _EntryIndex, file: InputFile
) -> dict[str, Any]:
    """Return the columns that are constant for all readings of `meter_reading`."""
    usage_point = index.resolve_link(meter_reading, "UsagePoint")
    reading_type = index.resolve_link(meter_reading, "ReadingType")

    def get_field(name: str, default: str = UNSPECIFIED) -> str:
        return reading_type.fields.get(f"ReadingType/{name}", default)

    service = COMMODITY_CODES.get(get_field("commodity")) or SERVICE_CODES.get(
        usage_point.fields.get("ServiceCategory/kind", "")
    )
    if service is None:
        message = "the UsagePoint is not electricity, gas, heat or water."
        raise InputError(message, usage_point.line_number, code="unsupported_content")
    flow = get_field("flowDirection")
    is_supported_flow = flow in (UNSPECIFIED, FORWARD_FLOW, NET_FLOW) or (
        flow == REVERSE_FLOW and service == "electricity"
    )
    return {
        "usage_point": _get_usage_point_id(usage_point, file),
        "service": service,
        "commodity": EXPORT_COMMODITY if flow == REVERSE_FLOW else service,
        "unit": UNIT_CODES.get(get_field("uom"), ""),
        "exponent": get_field("powerOfTenMultiplier"),
        "default_duration": get_field("intervalLength", ""),
        "is_net": flow == NET_FLOW,
        "is_consumption": get_field("uom") in UNIT_CODES
        and is_supported_flow
        and get_field("accumulationBehaviour") in (UNSPECIFIED, DELTA_DATA),
    }


def _get_usage_point_id(usage_point: _Entry, file: InputFile) -> str:
    """Return a unique id. Some utilities number each customer's usage points from 1."""
    *parent_segments, last_segment = usage_point.url.split("/")
    if len(last_segment) > 3:
        return last_segment
    if last_segment and len(parent_segments) > 1 and parent_segments[-2].lower() != "resource":
        return f"{parent_segments[-2]}-{last_segment}"
    if entry_id := usage_point.fields.get("entry/id") or file.constant_columns.get("meter_id"):
        return entry_id.removeprefix("urn:uuid:")
    message = "the UsagePoint has no id. Set `meter_id`."
    raise InputError(message, usage_point.line_number, code="invalid_id")


def _add_intervals(rows: pl.DataFrame) -> pl.DataFrame:
    """Parse the numeric columns, and add `timestamp`, `end` and `interval_minutes`."""
    start, duration = pl.col("start"), pl.col("duration")
    rows = parse_number_columns(
        rows.with_columns(pl.coalesce(duration, "default_duration")),
        ["block_start", "start", "duration", "value", "exponent"],
    )
    implied_start = pl.col("block_start") + pl.col("index_in_block") * duration
    rows = rows.with_columns(pl.coalesce(start, implied_start))
    validate_rows(
        rows,
        ~(start.is_between(1e8, 4e9) & duration.is_not_null()).fill_null(False),
        "the IntervalReading has no valid start or no duration.",
        code="invalid_timestamp",
    )
    validate_rows(
        rows,
        pl.col("is_consumption") & (duration < 59),
        "the IntervalReading lasts {duration:g} seconds, and the minimum interval is one minute.",
        code="unsupported_interval",
    )
    return rows.with_columns(
        timestamp=pl.from_epoch(start.cast(pl.Int64)).dt.to_string("%F %Tz"),
        end=start + duration,
        interval_minutes=(duration / 60).round().cast(pl.Int64),
    )


def _deselect_redundant_series(rows: pl.DataFrame) -> pl.DataFrame:
    """Deselect readings that overlap a preferred series: delivered over net, then the finest."""
    rows = rows.with_row_index().with_columns(
        rank=pl.col("is_net") * 10_000 + pl.col("interval_minutes").median().over("series_id")
    )
    selected_rows, keys = rows.filter("is_selected"), ["usage_point", "commodity"]
    time_ranges = selected_rows.group_by(*keys, other_rank="rank").agg(
        other_start=pl.min("start"), other_end=pl.max("end")
    )
    redundant_rows = selected_rows.join(time_ranges, keys).filter(
        pl.col("other_rank") < pl.col("rank"),
        pl.col("start") < pl.col("other_end"),
        pl.col("end") > pl.col("other_start"),
    )
    is_redundant = pl.col("index").is_in(redundant_rows["index"].implode())
    return rows.with_columns(pl.col("is_selected") & ~is_redundant)
