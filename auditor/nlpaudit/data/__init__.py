"""Readers for the files that users bring."""
