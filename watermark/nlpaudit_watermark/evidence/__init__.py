"""These modules turn a suspect's replies into a p-value that others can check."""
