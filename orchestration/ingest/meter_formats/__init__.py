"""Readers of named meter data formats. Each returns kWh or m3, with interval-start timestamps."""

from meterhouse.orchestration.ingest.meter_formats.green_button_csv import read_green_button_csv
from meterhouse.orchestration.ingest.meter_formats.green_button_xml import read_green_button_xml
from meterhouse.orchestration.ingest.meter_formats.nem12 import read_nem12
from meterhouse.orchestration.ingest.meter_formats.smart_meter_texas import read_smart_meter_texas

METER_FORMAT_READERS = {
    "green_button_csv": read_green_button_csv,
    "green_button_xml": read_green_button_xml,
    "nem12": read_nem12,
    "smart_meter_texas": read_smart_meter_texas,
}
