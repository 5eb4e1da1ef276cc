"""This module defines `audit watermark` and its subcommands."""

import click

from nlpaudit.cli.watermark import ledger, policy, stamp, status, verify


@click.group("watermark")
def command() -> None:
    """Watermark your model's answers, and test whether a suspect model learnt the watermark.

    There are two watermarks. Marks are wrong answers to a few secretly chosen queries. The
    signature moves scores slightly, in a secret pattern that a copy learns. The ledger is the
    database that records the marks. Probes are the queries that a test sends to a suspect.

    \b
    Examples:
      audit watermark plan --budget 20000
      audit watermark init --rate 0.005
      audit watermark verify suspect/
    """


for subcommand in (
    *(policy.init, policy.set_rules, policy.on, policy.off, policy.rotate),
    *(ledger.forget, ledger.backup, ledger.restore, ledger.merge),
    *(ledger.commit, ledger.probes, stamp.stamp),
    *(status.plan, status.status, status.lookup, verify.verify, verify.check),
):
    command.add_command(subcommand)
