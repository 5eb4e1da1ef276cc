"""Moved to `nlpaudit.detection.learnt`."""

from nlpaudit.detection.learnt import salted as salted
