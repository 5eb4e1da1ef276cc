"""These attacks copy a model from its answers."""
