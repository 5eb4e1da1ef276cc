"""A document as one HTML file that loads nothing and runs nothing."""

import base64
import io
import itertools

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, PercentFormatter

from nlpaudit.report.blocks import Block, Chart
from nlpaudit.report.document.parts import MARKER, Document
from nlpaudit.report.html import block_html, prose_html
from nlpaudit.report.printable import printable

# Okabe and Ito's colours, and a dash for each so that the lines also differ in grey print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MOST_NAMED = 12


def render_html(document: Document) -> str:
    templates = Environment(
        loader=PackageLoader("nlpaudit.report.document", "."),
        autoescape=True,
        undefined=StrictUndefined,
        # Markup is escaped already, and its text has been made printable.
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        document=document, formatted=_block, worded=_prose
    )
    return f"<!doctype html>\n{MARKER}\n{page}\n"


def _prose(text: str) -> Markup:
    return Markup(prose_html(text))


def _block(block: Block) -> Markup:
    if not isinstance(block, Chart):
        return Markup(block_html(block))
    description = f"{block.y_title} against {block.x_title.lower()}"
    figure = Markup('<figure><img src="{}" alt="{}"><figcaption>{}</figcaption></figure>')
    return figure.format(_picture(block), description, block.caption)


def _picture(chart: Chart) -> str:
    # A model's name is no formula, whatever dollar signs it has.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "0", "font.size": 9}):
        figure = Figure(figsize=(7.2, 3.1), layout="constrained")
        axes = figure.subplots()
        styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES))
        for line, (colour, dash) in zip(chart.lines, styles, strict=False):
            marker = "o" if chart.dots else ""
            axes.plot(line.x, line.y, color=colour, ls=dash, marker=marker, ms=4, label=line.name)
            if line.low:
                axes.vlines(line.x, line.low, line.high, color=colour, alpha=0.5)
                axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.1, lw=0)
        for name, level in chart.levels.items():
            axes.axhline(level, color="grey", ls=":", label=name)
        for name, place in chart.marks.items():
            axes.axvline(place, color="grey", ls=":", label=name)
        if chart.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.minorticks_off()
        form = "{:.0%}" if chart.share_x else "{:,g}" if not chart.log_x else "{:,.0f}"
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: form.format(x)))
        if chart.ticks:
            axes.set_xticks(list(chart.ticks), list(chart.ticks.values()))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
        handles, names = axes.get_legend_handles_labels()
        figure.legend(
            handles[:_MOST_NAMED], names[:_MOST_NAMED], loc="outside right center", frameon=False
        )
        drawn = io.BytesIO()
        figure.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
