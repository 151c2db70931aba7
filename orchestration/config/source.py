"""The base class of source configs: the blocks of study.toml that select input files."""

import codecs
import functools
import re
import zoneinfo
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from meterhouse.ml.core.config import Config

FIXED_OFFSET = re.compile(r"(?:UTC)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")


@functools.cache
def _load_timezone_names() -> set[str]:
    """Return the IANA time zone names. Cached, because listing them walks the file system."""
    return zoneinfo.available_timezones() - {"localtime", "Factory"}


def _validate_timezone(name: str) -> str:
    if name not in _load_timezone_names():
        raise ValueError(f'"{name}" is not a time zone. Use a name such as "Europe/Rome" or "UTC"')
    return name


def _validate_timezone_or_offset(name: str) -> str:
    return name if FIXED_OFFSET.fullmatch(name) else _validate_timezone(name)


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def normalize_encoding(encoding: str) -> str:
    """Return the canonical name of `encoding`. Raise ValueError if it is not a text encoding."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f'"{encoding}" is not an encoding. Try "cp1252" or "utf-16"') from None
    return codecs.lookup(encoding).name


Zone = Annotated[str, AfterValidator(_validate_timezone)]
SourceTimezone = Annotated[str, AfterValidator(_validate_timezone_or_offset)]
StringTuple = Annotated[tuple[str, ...], BeforeValidator(_wrap_scalar), Field(min_length=1)]


class SourceConfig(Config):
    """The keys common to every source.

    Field names, order and defaults, also in subclasses, determine the stored `config_hash`.
    """

    REQUIRED_COLUMNS: ClassVar[tuple[str, ...]]
    OPTIONAL_COLUMNS: ClassVar[tuple[str, ...]] = ()
    ALLOWS_EXTRA_COLUMNS: ClassVar[bool] = False
    KEYS_APPLIED_BY_DBT: ClassVar[frozenset[str]] = frozenset({"path"})
    """Keys applied after ingestion, so a change also affects input files that were deleted."""

    path: str = Field(min_length=1, examples=['path = "raw/*.csv"'])
    columns: dict[str, StringTuple] = {}
    where: dict[str, StringTuple] = {}
    missing: Annotated[tuple[float, ...], BeforeValidator(_wrap_scalar)] = ()
    sheet: str | None = None
    encoding: Annotated[str, AfterValidator(normalize_encoding)] = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    timestamp_format: str | None = None

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, StringTuple]) -> dict[str, StringTuple]:
        standard_names = cls.REQUIRED_COLUMNS + cls.OPTIONAL_COLUMNS
        for name in columns:
            if name not in standard_names and not cls.ALLOWS_EXTRA_COLUMNS:
                raise ValueError(
                    f'"{name}" is not one of {", ".join(standard_names)}. Put the standard name '
                    f'on the left and the file\'s on the right: {standard_names[0]} = "{name}"'
                )
        return columns

    def require_unset(self, keys: tuple[str, ...], reason: str) -> None:
        """Raise ValueError with `reason` if any of `keys` differs from its default."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{reason}. Remove `{key}`")

    def get_constant_columns(self) -> dict[str, Any]:
        """Return the columns that this config sets to one value, such as `meter_id = "main"`."""
        names = self.REQUIRED_COLUMNS + self.OPTIONAL_COLUMNS
        return {name: value for name in names if (value := getattr(self, name, None)) is not None}

    def list_auxiliary_files(self) -> tuple[str, ...]:
        """Return the paths of files that are read with each input file, such as polygons."""
        return ()
