"""Source configs for reference data. Their keys are documented in docs/context.md."""

from typing import Literal, Self

from pydantic import Field, model_validator

from meterhouse.orchestration.config.source import SourceConfig, SourceTimezone, StringTuple


class MetersConfig(SourceConfig):
    """One `[[meters]]` block: attributes of each meter."""

    REQUIRED_COLUMNS = ("meter_id",)
    OPTIONAL_COLUMNS = ("area_id", "building_type", "floor_area_m2", "occupants")
    ALLOWS_EXTRA_COLUMNS = True

    area_id: str | None = None
    building_type: str | None = None


class GriddedSourceConfig(SourceConfig):
    """A source that may be a grid, which is aggregated over the areas' polygons."""

    polygons: str | None = None
    polygon_id: str = "area_id"

    def list_auxiliary_files(self) -> tuple[str, ...]:
        return (self.polygons,) if self.polygons else ()


class WeatherConfig(GriddedSourceConfig):
    """One `[[weather]]` block: a table, a station format or a NetCDF grid."""

    REQUIRED_COLUMNS = ("timestamp", "temperature_c")
    OPTIONAL_COLUMNS = (
        "area_id",
        "period",
        "relative_humidity_pct",
        "dew_point_c",
        "wind_speed_ms",
        "irradiance_wm2",
        "mean_radiant_temperature_c",
        "utci_c",
    )
    KEYS_APPLIED_BY_DBT = SourceConfig.KEYS_APPLIED_BY_DBT | {"clock"}

    format: Literal["noaa_isd", "noaa_isd_lite", "open_meteo", "epw", "netcdf"] | None = None
    area_id: str | None = None
    clock: SourceTimezone | None = None
    interval_minutes: Literal[10, 15, 30, 60] = 60
    first_period: Literal[0, 1] = 1
    temperature_unit: Literal["C", "F", "K"] = "C"
    wind_unit: Literal["m/s", "km/h", "mph", "knots"] = "m/s"

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.format:
            format_keys = ("clock", "temperature_unit", "wind_unit", "missing", "timestamp_format")
            self.require_unset(format_keys, f"{self.format} files define this setting")
        if self.format in ("noaa_isd_lite", "epw", "netcdf"):
            self.require_unset(("columns", "where"), f"{self.format} files have no header")
        if self.format != "netcdf":
            self.require_unset(("polygons",), 'only format = "netcdf" is a grid')
        if self.polygons:
            self.require_unset(("area_id",), "the polygons define the area ids")
        return self


class MobilityConfig(SourceConfig):
    """One `[[mobility]]` block: daily percentage changes in mobility."""

    REQUIRED_COLUMNS = ("date", "retail_recreation_pct")
    OPTIONAL_COLUMNS = ("area_id", "transit_pct")

    format: Literal["google"] | None = None
    area_id: str | None = None
    place: str | None = None
    places: dict[str, str] = {}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if not self.format:
            self.require_unset(("place", "places"), 'only format = "google" has places')
        if self.places:
            self.require_unset(("place", "area_id"), "`places` maps each area to a place")
        return self


class AreasConfig(GriddedSourceConfig):
    """One `[[areas]]` block: numeric variables of each area, from a table or a raster."""

    REQUIRED_COLUMNS = ("area_id",)
    ALLOWS_EXTRA_COLUMNS = True

    format: Literal["svi", "raster"] | None = None
    variables: StringTuple | None = None

    crosswalk: str | None = None
    counts: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()
    population: str | None = None

    variable: str | None = Field(default=None, pattern=r"^\w+$")
    statistics: tuple[Literal["mean", "sum", "median", "std", "p10", "p90"], ...] = Field(
        default=("mean",), min_length=1
    )
    classes: dict[int, float] = {}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.format == "raster":
            table_keys = ("columns", "where", "variables", "crosswalk", "counts", "shares")
            self.require_unset(table_keys, "a raster has no columns")
            if not (self.polygons and self.variable):
                raise ValueError(
                    'a raster requires `polygons` and `variable`, such as variable = "built_m2"'
                )
            return self
        raster_keys = ("polygons", "variable", "statistics", "classes")
        self.require_unset(raster_keys, 'only format = "raster" is a grid')
        if self.format == "svi":
            return self
        if self.shares and not self.population:
            raise ValueError("`shares` requires a denominator. Set `population` to its column")
        if self.crosswalk and not (self.variables or self.counts or self.shares):
            raise ValueError(
                "a crosswalk sums counts and averages rates. List the columns under "
                "`counts`, `variables` (rates) or `shares`"
            )
        return self

    def list_auxiliary_files(self) -> tuple[str, ...]:
        return (self.crosswalk,) if self.crosswalk else super().list_auxiliary_files()


class IncomeConfig(SourceConfig):
    """One `[[income]]` block: taxpayers and income by area, year and bracket."""

    REQUIRED_COLUMNS = ("area_id", "year", "bracket", "taxpayers")
    OPTIONAL_COLUMNS = ("total_income",)

    format: Literal["irpef"] | None = None
    year: int | None = None


class PricedConfig(SourceConfig):
    """A source that contains energy prices."""

    per: Literal["kWh", "MWh"] = "kWh"
    """The unit of energy that the file's prices refer to."""


class PricesConfig(PricedConfig):
    """One `[[prices]]` block: monthly prices or price indices."""

    REQUIRED_COLUMNS = ("month", "price_per_kwh")
    OPTIONAL_COLUMNS = ("meter_id", "index", "component")

    index: str | None = None


class ContractsConfig(PricedConfig):
    """One `[[contracts]]` block: each meter's price components by date range."""

    REQUIRED_COLUMNS = ("meter_id", "start")
    OPTIONAL_COLUMNS = ("end", "component", "price_per_kwh", "fee_per_month", "index")

    components: StringTuple | None = None
    """The columns whose sum is the price, in a file with one column per component."""
