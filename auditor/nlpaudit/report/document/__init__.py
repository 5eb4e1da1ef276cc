"""The report that `audit report` writes for people, as HTML or Markdown."""
