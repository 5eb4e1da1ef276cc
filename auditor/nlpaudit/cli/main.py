"""The `audit` group, and the one place where errors become exit codes."""

import errno
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

import click

from nlpaudit.cli.completion import complete_paths
from nlpaudit.cli.config import config_option
from nlpaudit.cli.text import say
from nlpaudit.errors import AuditError, first_line
from nlpaudit.version import __version__

INTERRUPTED = 130
_COMMAND_MODULES = (
    *("inspect", "predict", "scan", "train_detector", "detect", "detector", "watermark", "serve"),
    *("export", "keys", "protect", "drill", "robustness", "report", "tour", "completion"),
    *("compare", "check", "doctor"),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="nlpaudit")
def audit() -> None:
    """Find out how cheaply your BERT-style model can be copied, and catch a copy.

    \b
    Start with:  audit check MODEL --data real-queries.csv
                 audit protect
                 audit tour     (all of it, on a public model)

    \b
    Exit codes:  0 done   1 a finding   2 bad input
                 3 could not run   4 too little data
    """


for name in _COMMAND_MODULES:
    command = import_module(f"nlpaudit.cli.{name}").command
    audit.add_command(command)
    for leaf in getattr(command, "commands", {"": command}).values():
        if name not in ("tour", "completion"):
            leaf.params.append(config_option())
        complete_paths(leaf)


def run(arguments: Sequence[str] | None = None) -> int:
    try:
        return int(audit.main(arguments, "audit", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "audit"
        problem = error.format_message().replace("\n\t", " ")
        return _fail(f"{problem}{'.' * problem[-1].isalnum()} See `{command} --help`.", 2)
    except AuditError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted. Finished work is kept: run the command again.", INTERRUPTED)
    except SystemExit as error:
        # click exits 1 when standard output is closed early, and 1 means a finding here.
        return 0 if not error.code else AuditError.exit_code
    except ModuleNotFoundError as error:
        return _fail(f"This needs {error.name}. Use the full install: `pip install .`.", 3)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space" if full else "Check its permissions and the free space"
        place = error.filename or "a file"
        return _fail(f"Cannot use {place}: {error.strerror or error}. {fix}, and try again.", 3)
    except BaseException as error:  # A Rust panic is no Exception, and must not exit 1 either.
        if os.environ.get("AUDIT_DEBUG"):
            traceback.print_exc()
        problem = f"{type(error).__name__}: {first_line(error)}"
        return _fail(f"Could not finish ({problem}). Set AUDIT_DEBUG=1 for the traceback.", 3)


def _fail(message: str, code: int) -> int:
    say(f"Error: {message}", err=True)
    return code


def main() -> None:
    if not os.environ.get("AUDIT_DEBUG"):
        warnings.simplefilter("ignore")
    # So that a cancelled CI job also removes its drafts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run())
