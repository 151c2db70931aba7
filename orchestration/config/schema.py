"""The schema of study.toml."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

import holidays
from pydantic import AfterValidator, Field, create_model, field_validator

from meterhouse.ml.core.config import Config
from meterhouse.orchestration.config.cleaning import BuildingClass, HotWaterConfig, LabelConfig
from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.config.reference_data import (
    AreasConfig,
    ContractsConfig,
    IncomeConfig,
    MetersConfig,
    MobilityConfig,
    PricesConfig,
    WeatherConfig,
)
from meterhouse.orchestration.config.report import MapConfig
from meterhouse.orchestration.config.source import SourceConfig, Zone

SOURCE_NAMES = (
    "readings",
    "meters",
    "weather",
    "mobility",
    "areas",
    "income",
    "prices",
    "contracts",
)
MAX_SEASON_DAYS = 366


def _validate_season(date_range: tuple[date, date]) -> tuple[date, date]:
    start, end = date_range
    if start > end:
        raise ValueError(f"it ends before it starts. Write [{end}, {start}]")
    if (end - start).days > MAX_SEASON_DAYS:
        raise ValueError("a season lasts a year at most. Give each year its own season")
    return date_range


def list_holiday_dates(region_code: str, years: range) -> list[date]:
    """Return the public holidays in `years` of `region_code`, such as "IT" or "AU-VIC"."""
    country, _, subdivision = region_code.partition("-")
    return sorted(holidays.country_holidays(country, subdivision or None, years))


class StudyConfig(Config):
    """The settings that belong to no model stage. `build_study_schema` adds the stages' own."""

    timezone: Zone = Field(examples=['timezone = "Europe/Rome"'])
    holidays: str | None = None
    simulated: bool = False
    schedule: str = "30 4 * * *"
    """A cron expression. The default is after 04:00, so no clock change skips or repeats it."""
    dask_scheduler: str | None = None
    workers: int | None = Field(default=None, ge=1)

    readings: tuple[ReadingsConfig, ...] = Field(
        min_length=1, examples=['[[readings]] with path = "raw/*.csv"']
    )
    meters: tuple[MetersConfig, ...] = ()
    weather: tuple[WeatherConfig, ...] = ()
    mobility: tuple[MobilityConfig, ...] = ()
    areas: tuple[AreasConfig, ...] = ()
    income: tuple[IncomeConfig, ...] = ()
    prices: tuple[PricesConfig, ...] = ()
    contracts: tuple[ContractsConfig, ...] = ()

    map: MapConfig | None = None
    building_classes: dict[str, BuildingClass] = {}
    hot_water: HotWaterConfig = HotWaterConfig()
    labels: LabelConfig = LabelConfig()
    seasons: dict[str, Annotated[tuple[date, date], AfterValidator(_validate_season)]] = {}

    @field_validator("holidays")
    @classmethod
    def _validate_holidays(cls, region_code: str) -> str:
        try:
            list_holiday_dates(region_code, range(2020, 2021))
        except NotImplementedError, TypeError:
            raise ValueError(
                f'"{region_code}" has no holiday calendar. Use a country such as "IT", '
                'or a subdivision such as "AU-VIC"'
            ) from None
        return region_code

    def get_source_configs(self, source_name: str) -> tuple[SourceConfig, ...]:
        """Return the `[[source_name]]` blocks."""
        return getattr(self, source_name)

    def get_section(self, name: str) -> Any:
        """Return the value of top-level key `name`, which may be a stage's section."""
        return getattr(self, name)


def build_study_schema(section_types: Mapping[str, type[Config]]) -> type[StudyConfig]:
    """Return StudyConfig extended with `section_types`, by section name.

    An omitted section takes its defaults, or is None if it has a required key.
    """
    fields: dict[str, Any] = {}
    for name, section_type in section_types.items():
        if name in StudyConfig.model_fields:
            raise ValueError(f"stage name {name!r} is already a key of study.toml")
        if any(field.is_required() for field in section_type.model_fields.values()):
            fields[name] = section_type | None, None
        else:
            fields[name] = section_type, section_type()
    return create_model("StudyConfig", __base__=StudyConfig, **fields)
