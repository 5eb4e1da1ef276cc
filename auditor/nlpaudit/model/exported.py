"""Old name. Use `model.prepared`."""

from nlpaudit.model.prepared import read_exported as read_exported
