"""Errors that a user can act on. Each message is one line: the cause, then the fix."""


class AuditError(Exception):
    """The work could not run."""

    exit_code = 3


class InputError(AuditError):
    """A model, a file or a setting is not usable as given."""

    exit_code = 2


class TooLittleDataError(AuditError):
    """There is too little data to answer the question."""

    exit_code = 4


class RejectedError(AuditError):
    """The guard refused a request. The message gives nothing away, and may go to the customer."""


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
