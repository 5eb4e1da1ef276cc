"""`audit check` runs the other audits, and `audit report` rates their results."""
