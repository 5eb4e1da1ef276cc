"""This lets `python -m nlpaudit` run the `audit` command."""

from nlpaudit.cli.main import main

main()
