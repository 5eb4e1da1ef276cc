"""The `audit` command: a file for each subcommand, and all terminal drawing."""
