"""The elements of the page: notes, figures and tables. The template escapes all their text."""

from collections.abc import Sequence
from dataclasses import dataclass

from meterhouse.orchestration.report.charts.canvas import Chart, LegendEntry
from meterhouse.orchestration.report.formatting import (
    MISSING_VALUE,
    Row,
    collect_badges,
    format_bounds,
    format_count,
    format_number,
)

CHANGE_TABLE_CAPTION = "Against what was expected, with 90% intervals in small figures."


@dataclass(frozen=True)
class Note:
    """A statement of what is omitted, and why."""

    text: str


@dataclass(frozen=True)
class Figure:
    """Charts with a common title, legend and caption."""

    title: str
    caption: str
    charts: Sequence[Chart]
    badges: Sequence[str] = ()

    @property
    def shared_legend(self) -> list[LegendEntry]:
        """The legend above the charts, from those that have no separate legend."""
        charts = [chart for chart in self.charts if not self.get_separate_legend(chart)]
        return list(dict.fromkeys(entry for chart in charts for entry in chart.legend))

    def get_separate_legend(self, chart: Chart) -> Sequence[LegendEntry]:
        """Return the legend below `chart`: its entries, if none is also in the first chart."""
        first_legend = self.charts[0].legend
        return chart.legend if first_legend and set(first_legend).isdisjoint(chart.legend) else ()


@dataclass(frozen=True)
class Cell:
    """A table cell. `subtext`, such as a confidence interval, is displayed below `text`."""

    text: str
    subtext: str = ""
    badges: Sequence[str] = ()
    is_indented: bool = False


@dataclass(frozen=True)
class HtmlTable:
    title: str
    caption: str
    rows: Sequence[Row]
    """A string or a Cell by column heading. A table with no rows is omitted."""
    text_column_count: int = 1
    """The number of leading columns that hold text. The others are aligned as numbers."""
    is_collapsed: bool = False


type Element = Note | Figure | HtmlTable


@dataclass(frozen=True)
class SectionFigures:
    """Everything that the page displays for a stage, other than its findings."""

    elements: Sequence[Element] = ()
    summary_charts: Sequence[Chart] = ()
    """The charts next to the findings at the top of the page."""


def build_estimate_cell(
    row: Row, column: str, digits: int = 1, unit: str = "", signed: bool = True
) -> Cell:
    """Return a cell with the value of `column` above its confidence bounds."""
    if row[column] is None:
        return Cell(MISSING_VALUE)
    return Cell(
        format_number(row[column], digits, unit, signed),
        format_bounds(row, column, digits, unit, signed),
    )


def build_change_cell(row: Row) -> Cell:
    """Return a cell with the `change_pct` of `row`, its confidence bounds and its badges."""
    cell = build_estimate_cell(row, "change_pct", 1, "%")
    return build_badged_cell(cell.text, row, cell.subtext)


def build_badged_cell(text: str, row: Row, subtext: str = "") -> Cell:
    """Return a cell with `text` and the badges that apply to `row`."""
    return Cell(text, subtext, collect_badges([row]))


def build_truncation_notes(
    total_count: int, max_count: int, description: str, table_name: str
) -> list[Note]:
    """Return a note if only `max_count` of `total_count` items are displayed.

    `description` names the displayed items, such as "areas with the most meters".
    """
    if total_count <= max_count:
        return []
    text = f"the {max_count:,} {description}, of {total_count:,}. All are in {table_name}."
    return [Note(f"Shown here: {text}")]


def build_suppression_notes(suppressed_count: int, noun: str) -> list[Note]:
    """Return a note if `suppressed_count` items, named by `noun`, are suppressed for privacy."""
    if not suppressed_count:
        return []
    items = format_count(suppressed_count, noun)
    return [Note(f"Hidden for privacy: {items} of fewer than five homes.")]
