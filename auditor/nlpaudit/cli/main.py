"""This module builds the `audit` command, and turns every error into an exit code."""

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
from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.version import __version__

_BAD_INPUT = InputError.exit_code
_COULD_NOT_RUN = AuditError.exit_code
_INTERRUPTED = 130
"""A shell reports this code for a program that Ctrl-C has stopped."""
_COMMAND_MODULES = (
    *("inspect", "predict", "scan", "train_detector", "detect", "detector", "watermark", "serve"),
    *("export", "keys", "protect", "drill", "robustness", "report", "tour", "completion"),
    *("compare", "check", "doctor", "privacy"),
)
"""Each of these modules of `nlpaudit.cli` has a click command or group named `command`."""
_WITHOUT_CONFIG = ("tour", "completion")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="nlpaudit")
def audit() -> None:
    """Find out how cheaply your BERT-style model can be copied, and catch a copy.

    \b
    Start with:  audit check MODEL --data real-queries.csv
                 audit protect
                 audit tour     (every step, on a public model)

    \b
    Exit codes:  0 done   1 a finding   2 bad input
                 3 could not run   4 too little data
    """


def _add_commands() -> None:
    """Add each module's command, and give it --config and the completion of paths."""
    for name in _COMMAND_MODULES:
        command = import_module(f"nlpaudit.cli.{name}").command
        audit.add_command(command)
        runnable = [command]
        if isinstance(command, click.Group):
            runnable = list(command.commands.values())
        for subcommand in runnable:
            if name not in _WITHOUT_CONFIG:
                subcommand.params.append(config_option())
            complete_paths(subcommand)


_add_commands()


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code. An error is printed as one line."""
    try:
        return int(audit.main(arguments, "audit", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _BAD_INPUT
    except click.UsageError as error:
        return _fail(_describe_usage_error(error), _BAD_INPUT)
    except AuditError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted. Finished work is kept: run the command again.", _INTERRUPTED)
    except SystemExit as error:
        # click exits 1 when standard output is closed early, and 1 means a finding here.
        return _COULD_NOT_RUN if error.code else 0
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}. Use the full install: `pip install .`."
        return _fail(message, _COULD_NOT_RUN)
    except OSError as error:
        return _fail(_describe_os_error(error), _COULD_NOT_RUN)
    except BaseException as error:  # A Rust panic is no Exception, and must not exit 1 either.
        if os.environ.get("AUDIT_DEBUG"):
            traceback.print_exc()
        problem = f"{type(error).__name__}: {first_line(error)}"
        message = f"Could not finish ({problem}). Set AUDIT_DEBUG=1 for the traceback."
        return _fail(message, _COULD_NOT_RUN)


def _describe_usage_error(error: click.UsageError) -> str:
    command = error.ctx.command_path if error.ctx else "audit"
    problem = error.format_message().replace("\n\t", " ")
    if problem[-1].isalnum():
        problem += "."
    return f"{problem} See `{command} --help`."


def _describe_os_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "Free some space"
    else:
        fix = "Check its permissions and the free space"
    place = error.filename or "a file"
    return f"Cannot use {place}: {error.strerror or error}. {fix}, and try again."


def _fail(message: str, code: int) -> int:
    say(f"Error: {message}", err=True)
    return code


def main() -> None:
    """Run the process's command line and exit. This is the installed `audit` program."""
    if not os.environ.get("AUDIT_DEBUG"):
        warnings.simplefilter("ignore")
    # Treat SIGTERM as Ctrl-C, so that a cancelled CI job also removes its half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run())
