"""Loading a model with a preflight, and running it fast."""
