"""`audit scan` measures how cheaply a model can be copied."""
