"""This module has moved to `nlpaudit.model.commands.inspect`."""

from nlpaudit.model.commands.inspect import inspect

__all__ = ["inspect"]
