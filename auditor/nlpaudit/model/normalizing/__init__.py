"""This package is `--normalize`, which undoes the disguises that get a text past a model.

`plain_text.py` undoes disguised spelling, with a module for each kind. `windows.py` splits a long
text, so that padding cannot push the harm out of sight. `normalizer.py` puts both around a model.
"""
