"""`audit robustness` measures how easily a model can be fooled."""
