"""These modules do the work of the commands that need only a model, with a file for each."""
