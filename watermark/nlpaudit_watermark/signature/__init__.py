"""The semantic signature: a keyed, smooth function of a query's meaning that moves its answer.

A frozen encoder with a linear head cannot memorise marks, but it does learn such a function.
docs/methods.md has the method.
"""
