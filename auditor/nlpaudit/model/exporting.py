"""This module has moved to `nlpaudit.model.commands.export`."""

from nlpaudit.model.commands.export import export

__all__ = ["export"]
