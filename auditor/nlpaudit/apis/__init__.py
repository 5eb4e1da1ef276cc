"""These are the HTTP APIs that nlpaudit serves, proxies and verifies through.

Start at `table.py`.
"""
