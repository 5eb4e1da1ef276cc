"""The semantic signature: a keyed, smooth function of a query's meaning, added to its scores.

A frozen encoder with a linear head cannot memorise marks, but it does learn such a function.
docs/methods.md has the method.
"""
