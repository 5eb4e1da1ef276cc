"""This package formats the document that `audit report` writes, as HTML, Markdown or SARIF."""
