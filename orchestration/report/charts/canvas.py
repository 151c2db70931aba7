"""The style and legends that all charts share, and their rendering as SVG or PNG."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from meterhouse.orchestration.report.formatting import MINUS_SIGN, format_title

# The Okabe-Ito palette, which is distinguishable with every common colour vision deficiency.
BLUE, RED, GREEN, PURPLE, ORANGE, SKY_BLUE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
)  # fmt: skip
PALETTE = (BLUE, RED, GREEN, PURPLE, ORANGE, SKY_BLUE)
TEXT_COLOR, GREY, GRID_COLOR, PHASE_COLOR = "#1f2933", "#5f6b76", "#e4e7eb", "#f5eedd"

type ChartSize = Literal["third", "half", "full"]
WIDTHS_PX: dict[ChartSize, int] = {"third": 310, "half": 470, "full": 960}
LINE_STYLES: dict[str, Any] = {"solid": "-", "dashed": (0, (4, 2))}
MAX_LABEL_LENGTH = 34
MAX_SEASONS = 5
_TOP_MARGIN_PX, _BOTTOM_MARGIN_PX = 26, 44

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in an area's name is literal
    "font.size": 12,
    "text.color": TEXT_COLOR,
    "axes.labelcolor": GREY,
    "axes.edgecolor": "#9aa5b1",
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "axes.xmargin": 0.01,
    "grid.color": GRID_COLOR,
    "xtick.color": "#9aa5b1",
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "ytick.major.size": 0,
    "ytick.major.pad": 6,
    "lines.linewidth": 1.8,
    "date.converter": "concise",
}

NUMBER_FORMATTER = FuncFormatter(
    lambda value, _: f"{round(value, 9) + 0:,.10g}".replace("-", MINUS_SIGN)
)


@dataclass(frozen=True)
class LegendEntry:
    label: str
    color: str
    symbol: str = "solid"
    """A key of LINE_STYLES, or "square", "dot" or "ring"."""


@dataclass(frozen=True)
class Chart:
    """A chart that is drawn only when rendered, by calling `draw_axes`. Lengths are in pixels."""

    title: str
    x_label: str
    y_label: str
    draw_axes: Callable[[Axes], None]
    size: ChartSize = "third"
    height: int = 210
    legend: Sequence[LegendEntry] = ()
    left_margin: int = 46
    right_margin: int = 24

    @contextmanager
    def _draw_figure(self) -> Iterator[Figure]:
        """Yield the figure, at one point per page pixel.

        Margins are fixed, which is several times faster than an automatic layout.
        """
        width, height = WIDTHS_PX[self.size], self.height
        style = {**_STYLE, "svg.hashsalt": f"{self.title} {self.y_label}"}
        with matplotlib.style.context(["default", style]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser renders the text
            figure = Figure(figsize=(width / 72, height / 72))
            axes_left, axes_bottom = self.left_margin / width, _BOTTOM_MARGIN_PX / height
            axes_width = (width - self.left_margin - self.right_margin) / width
            axes_height = 1 - (_BOTTOM_MARGIN_PX + (_TOP_MARGIN_PX if self.y_label else 6)) / height
            axes = figure.add_axes((axes_left, axes_bottom, axes_width, axes_height))
            self.draw_axes(axes)
            figure.text(0, 1 - 13 / height, self.y_label, color=GREY)
            figure.text(
                axes_left + axes_width / 2, 6 / height, self.x_label, color=GREY, ha="center"
            )
            # Without fixed coordinates, Matplotlib measures every tick to position the axis labels.
            axes.xaxis.set_label_coords(0, 0)
            axes.yaxis.set_label_coords(0, 0)
            yield figure

    def render_svg(self) -> Markup:
        """Return an inline SVG element, without the title and legend, which the page adds."""
        buffer = io.StringIO()
        with self._draw_figure() as figure:
            no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(buffer, format="svg", dpi=144, transparent=True, metadata=no_metadata)
        # Matplotlib has escaped every label, so these patterns match only its tags.
        body = buffer.getvalue().split("</defs>", 1)[1]
        body = re.sub(r'<g id="[^"]*"', "<g", body)
        body = re.sub(r'<path d="[^"]*"', lambda match: _minify_path(match[0]), body)
        opening_tag = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">').format(
            WIDTHS_PX[self.size], self.height, f"{self.title}. {self.y_label} {self.x_label}"
        )
        return opening_tag + Markup(re.sub(r">\s+<", "><", body))

    def render_png(self) -> bytes:
        """Return a PNG image that includes the title and legend."""
        buffer = io.BytesIO()
        with self._draw_figure() as figure:
            figure.text(0, 1.03, self.title, weight="bold")
            handles = [_build_legend_handle(entry) for entry in self.legend]
            labels = [truncate_label(entry.label) for entry in self.legend]
            figure.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            figure.savefig(buffer, format="png", dpi=80, bbox_inches="tight", pad_inches=0.15)
        return buffer.getvalue()


def build_season_legend(seasons: list[str], symbol: str | None = None) -> dict[str, LegendEntry]:
    """Return entries for the reference, `seasons[0]`, and the latest others, MAX_SEASONS in all."""
    legend = {
        season: LegendEntry(f"{format_title(season)} (reference)", GREY, symbol or "dashed")
        for season in seasons[:1]
    }
    for season, color in zip(seasons[1:][1 - MAX_SEASONS :], PALETTE, strict=False):
        legend[season] = LegendEntry(format_title(season), color, symbol or "solid")
    return legend


def truncate_label(label: str) -> str:
    """Return `label` on one line, with its middle elided if it exceeds MAX_LABEL_LENGTH."""
    label = " ".join(label.split())
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:20]}…{label[-13:]}"


def compute_left_margin(row_labels: Sequence[str]) -> int:
    """Return the left margin in pixels that fits `row_labels`."""
    return 28 + round(6.2 * max(len(truncate_label(label)) for label in row_labels))


def _build_legend_handle(entry: LegendEntry) -> Line2D:
    if entry.symbol in LINE_STYLES:
        return Line2D([], [], color=entry.color, linestyle=LINE_STYLES[entry.symbol])
    return Line2D(
        [],
        [],
        color=entry.color,
        linestyle="",
        marker="s" if entry.symbol == "square" else "o",
        fillstyle="none" if entry.symbol == "ring" else "full",
    )


def _minify_path(svg_path: str) -> str:
    """Collapse whitespace in `svg_path`, and truncate its coordinates to 0.01 pixel."""
    return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d+", r"\1", svg_path))
