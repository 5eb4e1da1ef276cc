"""This module has moved to `nlpaudit.model.commands.doctor`."""

from nlpaudit.model.commands.doctor import diagnose

__all__ = ["diagnose"]
