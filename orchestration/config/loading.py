"""Loading of study.toml, and per-run overrides of its sections."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.schema import StudyConfig


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    """Parse `text`. `origin` names it in the error message."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{origin} is not valid TOML: {error}", code="invalid_toml") from None


def read_config_file(study_file: Path, config_type: type[StudyConfig]) -> StudyConfig:
    """Parse `study_file` and validate it as `config_type`."""
    try:
        text = study_file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(
            f"{study_file} is not UTF-8 text. Save it as UTF-8.", code="invalid_toml"
        ) from None
    return config_type.parse_values(parse_toml(text, str(study_file)), str(study_file))


def override_section(
    config: StudyConfig, section_name: str, overrides: Mapping[str, Any]
) -> StudyConfig:
    """Return `config` with the keys in `overrides` replaced in one section."""
    values = config.model_dump(exclude_unset=True)
    values[section_name] = values.get(section_name, {}) | dict(overrides)
    return config.parse_values(values, "The run config")
