"""This module has moved to `nlpaudit.model.export.graph_builder`."""

from nlpaudit.model.export.graph_builder import load_with_weights as load_whole

__all__ = ["load_whole"]
