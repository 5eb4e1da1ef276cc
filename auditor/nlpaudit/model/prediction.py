"""This module has moved to `nlpaudit.model.commands.predict`."""

from nlpaudit.model.commands.predict import predict

__all__ = ["predict"]
