"""`meterhouse inspect`: describe an input file and print a source config that reads it."""

from pathlib import Path

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.source import normalize_encoding
from meterhouse.orchestration.ingest.parsers.input_errors import (
    attribute_errors_to_file,
    translate_os_error,
)
from meterhouse.orchestration.ingest.schema_inference.inference import infer_source_config


def inspect_file(file: Path, encoding: str = "utf-8") -> None:
    """Print the inferred study.toml block for `file`, with observations as TOML comments."""
    try:
        normalize_encoding(encoding)
    except ValueError as error:
        raise UserError(f"{error}.", code="invalid_argument") from None
    with attribute_errors_to_file(str(file)), translate_os_error():
        inferred_config = infer_source_config(file, encoding)
    print(inferred_config)
