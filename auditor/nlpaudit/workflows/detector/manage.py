"""Moved to `nlpaudit.detection.accounts`."""

from nlpaudit.detection.accounts import forget as forget
from nlpaudit.detection.accounts import standing_alerts as standing_alerts
