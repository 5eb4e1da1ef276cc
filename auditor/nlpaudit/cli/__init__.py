"""This package is the `audit` command: a file for each subcommand, and all terminal output.

Each command imports its work inside its function, so that `audit --help` loads no numeric library.
"""
