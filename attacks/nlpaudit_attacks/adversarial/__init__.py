"""These attacks change an input so that a model answers it wrongly."""
