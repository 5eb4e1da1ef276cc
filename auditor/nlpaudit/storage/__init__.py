"""This package holds the workspace, its files and databases, and the upgrades of old formats."""
