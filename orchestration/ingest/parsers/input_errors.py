"""Row validation, and translation of exceptions into errors that name a file and a line."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from meterhouse.orchestration.errors import InputError


def validate_rows(rows: pl.DataFrame, is_invalid: pl.Expr, template: str, *, code: str) -> None:
    """Raise InputError for the row with the lowest `line` for which `is_invalid` is true.

    `template` is formatted with that row's columns, as in `{value}`.
    """
    for row in rows.filter(is_invalid).sort("line").head(1).iter_rows(named=True):
        raise InputError(template.format_map(row), row["line"], code=code)


def validate_selection(is_selected: pl.Series) -> None:
    """Raise InputError if there are rows and the config's `where` filter selects none."""
    if len(is_selected) and not is_selected.any():
        raise InputError("`where` matches no row. Correct its values.", code="no_rows_selected")


def get_first_line(error: Exception) -> str:
    """Return the first line of a library's error message."""
    return str(error).splitlines()[0]


@contextmanager
def attribute_errors_to_file(file_name: str) -> Iterator[None]:
    """Convert an InputError or a Polars error to a UserError that names `file_name`."""
    try:
        yield
    except InputError as error:
        raise error.with_file_name(file_name) from None
    except pl.exceptions.PolarsError as error:
        message = f"the file cannot be read ({get_first_line(error)})."
        raise InputError(message, code="unreadable_file").with_file_name(file_name) from None


@contextmanager
def translate_os_error() -> Iterator[None]:
    """Convert an OSError to an InputError."""
    try:
        yield
    except OSError as error:
        message = f"the file cannot be opened ({error.strerror})."
        raise InputError(message, code="unreadable_file") from None


@contextmanager
def require_geo_extra() -> Iterator[None]:
    """Convert a failed import of a geospatial library to an InputError that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this format requires {error.name}. Install the geo extra: pip install '.[geo]'",
            code="missing_extra",
        ) from None
