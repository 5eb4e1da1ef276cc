"""Results as data. The terminal and JSON are views of these."""
