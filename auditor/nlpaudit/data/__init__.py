"""This package reads the data files, request logs and corpora that users bring."""
