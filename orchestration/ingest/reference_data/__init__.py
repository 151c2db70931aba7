"""Readers of reference data: every source except readings. An invalid cell is an error."""

from meterhouse.orchestration.ingest.reference_data.registry import REFERENCE_SOURCES

__all__ = ["REFERENCE_SOURCES"]
