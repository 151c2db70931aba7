"""Plain-text formatting of numbers, dates, names and warning badges."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from meterhouse.ml.counterfactual.tables import WHOLE_PERIOD_COVERAGE

type Row = Mapping[str, Any]

MINUS_SIGN = "\N{MINUS SIGN}"
MISSING_VALUE = "\N{EN DASH}"

FAILED_CHECK_BADGE = "Missed a quality check"
PROVISIONAL_BADGE = "Season in progress"
PARTIAL_COVERAGE_BADGE = "Covers part of the period"

STAGE_TITLES = {
    "warehouse": "The data",
    "cooling": "Cooling",
    "clusters": "Kinds of home",
    "rewards": "Response to heat",
    "counterfactual": "Change in use",
    "severity": "Severity",
}
"""The stages that have their own section, in page order."""

_VOLUME_COMMODITIES = ("hot_water", "water")
_VARIABLE_LABELS = {
    "daily_kwh": "Use (kWh per home a day)",
    "strong_heat_share": "Time above 32 °C UTCI (%)",
    "price_per_kwh": "Price per kWh",
    "gvi": "Green view index (GVI)",
    "svi": "Social vulnerability (SVI)",
}
_UTCI_BASIS_LABELS = {
    "given": "given in the weather files",
    "computed": "computed from the weather",
}


def collect_badges(rows: Iterable[Row]) -> list[str]:
    """Return the warning badges that apply to any of the result table's `rows`."""
    rows = list(rows)
    conditions = {
        FAILED_CHECK_BADGE: any(row.get("is_reliable") is False for row in rows),
        PROVISIONAL_BADGE: any(row.get("is_provisional") for row in rows),
        PARTIAL_COVERAGE_BADGE: any(map(has_partial_coverage, rows)),
    }
    return [badge for badge, applies in conditions.items() if applies]


def has_partial_coverage(row: Row) -> bool:
    """Return whether `row` is a period's result with coverage below WHOLE_PERIOD_COVERAGE."""
    return "period" in row and (row.get("coverage") or 1) < WHOLE_PERIOD_COVERAGE


def is_significant(row: Row, column: str) -> bool:
    """Return whether the confidence interval of `column` excludes zero."""
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    return (low is not None and low > 0) or (high is not None and high < 0)


def format_number(
    value: float | None, digits: int = 0, unit: str = "", signed: bool = False
) -> str:
    """Return `value` with `digits` decimals and the suffix `unit`. `signed` adds a plus sign."""
    if value is None:
        return MISSING_VALUE
    value = round(value, digits) + 0  # converts negative zero to zero
    return f"{value:{'+' if signed and value else ''},.{digits}f}{unit}".replace("-", MINUS_SIGN)


def format_share(share: float | None, digits: int = 0) -> str:
    """Return the fraction `share` as a percentage. A positive share never rounds to 0%."""
    if share and 0 < 100 * share < 10**-digits / 2:
        return f"under {10**-digits:g}%"
    return format_number(None if share is None else 100 * share, digits, "%")


def format_bounds(
    row: Row, column: str, digits: int = 1, unit: str = "", signed: bool = True
) -> str:
    """Return the confidence bounds of `column` as "low to high", or "unbounded"."""
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    if low is None or high is None:
        return "unbounded"
    return (
        f"{format_number(low, digits, '', signed)} to {format_number(high, digits, unit, signed)}"
    )


def format_interval(
    row: Row, column: str, digits: int = 1, unit: str = "", signed: bool = True
) -> str:
    """Return the confidence bounds of `column`, prefixed with the confidence level."""
    return f"90% interval {format_bounds(row, column, digits, unit, signed)}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_date(value: Any) -> str:
    """Return a date or datetime in the form "5 March 2024"."""
    return f"{value.day} {value:%B %Y}" if value else MISSING_VALUE


def format_name(identifier: str) -> str:
    """Return `identifier` with spaces instead of underscores."""
    return identifier.replace("_", " ")


def format_title(identifier: str) -> str:
    return capitalize_first(format_name(identifier))


def capitalize_first(text: str) -> str:
    """Return `text` with its first character in upper case and the others unchanged."""
    return text[:1].upper() + text[1:]


def format_sentence(text: str) -> str:
    """Return `text` with an initial capital and one final full stop."""
    return capitalize_first(text).removesuffix(".") + "." if text else ""


def format_stage_title(stage_name: str) -> str:
    return STAGE_TITLES.get(stage_name) or format_title(stage_name)


def format_period(period: str) -> str:
    """Return a phase's name, or a month such as 2020-04 in the form "April 2020"."""
    is_month = re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", period)
    return f"{date.fromisoformat(f'{period}-01'):%B %Y}" if is_month else format_name(period)


def format_period_title(period: str) -> str:
    return capitalize_first(format_period(period))


def format_variable(variable: str) -> str:
    """Return the label of a household or area variable."""
    prefix, _, bracket = variable.partition(":")
    if prefix == "income_share":
        return f"Income bracket {bracket}"
    return _VARIABLE_LABELS.get(variable) or format_title(variable)


def format_group_name(group: Row) -> str:
    """Return the name of the cluster or sub-cluster that the row `group` identifies."""
    if group["subcluster_id"] is None:
        return f"Cluster {group['cluster_id']}"
    return f"Sub-cluster {group['cluster_id']}.{group['subcluster_id']}"


def describe_utci_basis(bases: Iterable[str | None]) -> str:
    """Return a sentence on how UTCI was obtained, from the values of a `basis` column."""
    labels = [
        _UTCI_BASIS_LABELS.get(basis)
        or basis.replace("with reference", "with fixed reference values for")
        for basis in sorted(filter(None, set(bases)))
    ]
    return f"UTCI was {', or '.join(labels)}." if labels else ""


def select_unit(commodity: str, max_value: float = 1) -> tuple[str, float]:
    """Return a readable unit for `max_value`, and the unit's size. Both are in kWh or m3."""
    if commodity in _VOLUME_COMMODITIES:
        return ("litres", 0.001) if max_value < 2 else ("m³", 1)
    return ("GWh", 1e6) if max_value >= 2e6 else ("MWh", 1e3) if max_value >= 2e3 else ("kWh", 1)
