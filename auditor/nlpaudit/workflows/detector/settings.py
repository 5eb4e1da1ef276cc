"""Moved to `nlpaudit.detection.settings`."""

from nlpaudit.detection.settings import DetectorSettings as DetectorSettings
