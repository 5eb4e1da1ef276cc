"""These are the errors that a user can act on. Each message gives the cause, and then the fix."""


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
    """The guard refused a request. The message does not say why, so it may go to the customer."""


def first_line(error: BaseException) -> str:
    """Cut a library's error to one short line that fits inside a message of ours."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[0][:200].rstrip(".")
