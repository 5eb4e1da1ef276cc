"""`audit watermark` and its subcommands."""

import click

from nlpaudit.cli.watermark import ledger, policy, stamp, status, verify


@click.group("watermark")
def command() -> None:
    """Watermark your model's answers, and test whether a suspect model learnt the watermark.

    There are two watermarks. Marks are wrong answers to a secret few queries. The signature moves
    scores slightly, and changes no label. The ledger records what was served.

    \b
    Example:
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
