"""A document as one HTML file that loads nothing and runs nothing."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from nlpaudit.report.document.charts import svg
from nlpaudit.report.document.parts import MARKER, Chart, Document
from nlpaudit.report.printable import printable


def render_html(document: Document) -> str:
    templates = Environment(
        loader=PackageLoader("nlpaudit.report.document", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(document=document, picture=_picture)
    return f"<!doctype html>\n{MARKER}\n{page}\n"


def _picture(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg(chart)).decode()}"
