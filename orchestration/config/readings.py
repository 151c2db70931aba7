"""The `[[readings]]` source config, and the units and commodities that it accepts."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from meterhouse.ml.core.datasets import HOT_WATER_HEAT
from meterhouse.orchestration.config.source import SourceConfig, SourceTimezone, StringTuple


class Unit(NamedTuple):
    """A unit of energy, power, volume or flow."""

    scale: float
    """The factor that converts to kWh or m3 or, for a rate, to kWh or m3 per hour."""
    is_rate: bool = False
    is_volume: bool = False


UNITS = {
    "kWh": Unit(1),
    "Wh": Unit(1e-3),
    "MWh": Unit(1e3),
    "MJ": Unit(1 / 3.6),
    "GJ": Unit(1e3 / 3.6),
    "therm": Unit(29.3071),
    "W": Unit(1e-3, is_rate=True),
    "kW": Unit(1, is_rate=True),
    "MW": Unit(1e3, is_rate=True),
    "m3": Unit(1, is_volume=True),
    "L": Unit(1e-3, is_volume=True),
    "m3/h": Unit(1, is_rate=True, is_volume=True),
    "L/h": Unit(1e-3, is_rate=True, is_volume=True),
    "L/min": Unit(0.06, is_rate=True, is_volume=True),
    "L/s": Unit(3.6, is_rate=True, is_volume=True),
}
COMMODITIES = ("electricity", "gas", "heat", "hot_water", "water")
EXPORT_COMMODITY = "electricity_export"

KEYS_DEFINED_BY_FORMAT = ("columns", "layout", "unit", "stamp", "cumulative", "channel", "exports")


class ReadingsConfig(SourceConfig):
    """One `[[readings]]` block. Its keys are documented in docs/readings.md."""

    REQUIRED_COLUMNS = ("meter_id", "timestamp", "value")
    OPTIONAL_COLUMNS = ("period", "channel")
    KEYS_APPLIED_BY_DBT = SourceConfig.KEYS_APPLIED_BY_DBT | {
        "commodity",
        "unit",
        "kwh_per_m3",
        "clock",
        "stamp",
        "cumulative",
        "channel",
        "missing",
    }

    format: Literal["green_button_xml", "green_button_csv", "nem12", "smart_meter_texas"] | None = (
        None
    )
    layout: Literal["long", "meter_columns", "interval_columns"] = "long"
    meter_id: str | None = None
    meters: StringTuple | None = None
    commodity: Literal[COMMODITIES] = "electricity"  # type: ignore[valid-type]
    unit: Literal[tuple(UNITS)] = "kWh"  # type: ignore[valid-type]
    kwh_per_m3: float | None = Field(default=None, gt=0)
    clock: SourceTimezone | None = None
    stamp: Literal["start", "end"] = "start"
    interval_minutes: int | None = Field(default=None, ge=1, le=1440)
    first_period: Literal[0, 1] = 1
    period_numbering: Literal["elapsed", "wall_clock"] | None = None
    cumulative: bool = False
    channel: Literal["import", "export"] = "import"
    exports: StringTuple | None = None

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        unit = UNITS[self.unit]
        if self.format:
            self.require_unset(KEYS_DEFINED_BY_FORMAT, f"{self.format} files define this setting")
            if self.format in ("nem12", "smart_meter_texas"):
                self.require_unset(("kwh_per_m3",), "a calorific value is only for gas")
            return self
        if self.commodity in ("electricity", "heat") and unit.is_volume:
            raise ValueError(
                f'{self.commodity} cannot be in {self.unit}. Set `commodity`, such as "water"'
            )
        if self.commodity == "water" and not unit.is_volume:
            raise ValueError(f'water cannot be in {self.unit}. Set `unit`, such as "m3" or "L/s"')
        if (self.commodity == "gas" and unit.is_volume) != (self.kwh_per_m3 is not None):
            raise ValueError(
                "a calorific value is required for gas by volume, and invalid otherwise. "
                "Set it as kwh_per_m3 = 10.7, or remove it"
            )
        if self.cumulative and unit.is_rate:
            raise ValueError(
                f"a cumulative register cannot be in {self.unit}. Set `unit` to energy or volume"
            )
        if self.commodity != "electricity" and (self.channel == "export" or self.exports):
            raise ValueError("only electricity has an export channel. Remove `channel`, `exports`")
        if ("channel" in self.columns) != (self.exports is not None):
            raise ValueError(
                '`columns.channel` and `exports` require each other: exports = ["B1"] lists '
                "the values of that column that mean export"
            )
        if self.meters and self.layout != "meter_columns":
            raise ValueError('`meters` selects columns, so it requires layout = "meter_columns"')
        return self

    def get_constant_columns(self) -> dict[str, str]:
        return {"meter_id": self.meter_id} if self.meter_id else {}

    @property
    def stored_commodity(self) -> str:
        """The value of the `commodity` column in the cleaned tables."""
        if self.channel == "export":
            return EXPORT_COMMODITY
        is_heat = self.commodity == "hot_water" and not UNITS[self.unit].is_volume
        return HOT_WATER_HEAT if is_heat else self.commodity
