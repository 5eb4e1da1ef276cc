"""These modules find a model's files, check them and read them."""
