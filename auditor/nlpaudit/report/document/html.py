"""This module formats a document as one HTML file that loads nothing and runs nothing."""

import base64
import io
import itertools
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, PercentFormatter

from nlpaudit.report.blocks import Block, Chart
from nlpaudit.report.document.parts import MARKER, Document
from nlpaudit.report.html import block_html, prose_html
from nlpaudit.report.printable import printable

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""These are Okabe and Ito's colours, which colour-blind readers can tell apart."""
_DASHES = ("-", "--", "-.", ":")
"""Each line also gets a dash pattern, so that the lines differ in grey print."""
_MAX_LEGEND_ENTRIES = 12
"""A longer legend would be taller than the chart."""


def render_html(document: Document) -> str:
    templates = Environment(
        loader=PackageLoader("nlpaudit.report.document", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable_value,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        document=document, formatted=_block, worded=_prose
    )
    return f"<!doctype html>\n{MARKER}\n{page}\n"


def _printable_value(value: object) -> str:
    """Prepare a value that the template prints, before Jinja escapes it."""
    if isinstance(value, Markup):
        # Markup is escaped already, and its text has been made printable.
        return value
    return printable(str(value))


def _prose(text: str) -> Markup:
    return Markup(prose_html(text))


def _block(block: Block) -> Markup:
    if not isinstance(block, Chart):
        return Markup(block_html(block))
    description = f"{block.y_title} against {block.x_title.lower()}"
    figure = Markup('<figure><img src="{}" alt="{}"><figcaption>{}</figcaption></figure>')
    return figure.format(_picture(block), description, block.caption)


def _picture(chart: Chart) -> str:
    """Draw a chart as SVG, and return it as a data URL."""
    style: Any = {
        # A model's name is no formula, whatever dollar signs it has.
        "text.parse_math": False,
        # With a fixed salt and no date, the same chart always gives the same bytes.
        "svg.hashsalt": "0",
        "font.size": 9,
    }
    svg = io.BytesIO()
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(7.2, 3.1), layout="constrained")
        axes = figure.subplots()
        _draw_lines(axes, chart)
        _label_axes(axes, chart)
        handles, names = axes.get_legend_handles_labels()
        figure.legend(
            handles[:_MAX_LEGEND_ENTRIES],
            names[:_MAX_LEGEND_ENTRIES],
            loc="outside right center",
            frameon=False,
        )
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_lines(axes: Axes, chart: Chart) -> None:
    marker = "o" if chart.dots else ""
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES))
    for line, (colour, dash) in zip(chart.lines, styles, strict=False):
        axes.plot(line.x, line.y, color=colour, ls=dash, marker=marker, ms=4, label=line.name)
        if line.low:
            axes.vlines(line.x, line.low, line.high, color=colour, alpha=0.5)
            axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.1, lw=0)
    for name, level in chart.levels.items():
        axes.axhline(level, color="grey", ls=":", label=name)
    for name, place in chart.marks.items():
        axes.axvline(place, color="grey", ls=":", label=name)


def _label_axes(axes: Axes, chart: Chart) -> None:
    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.minorticks_off()
    if chart.share_x:
        x_format = "{:.0%}"
    elif chart.log_x:
        x_format = "{:,.0f}"
    else:
        x_format = "{:,g}"
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: x_format.format(x)))
    if chart.ticks:
        axes.set_xticks(list(chart.ticks), list(chart.ticks.values()))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
