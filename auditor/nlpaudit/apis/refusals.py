"""This module lists each way in which a request fails. No message quotes the customer's text."""

STATUSES = {
    "malformed": 400,
    "empty": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "rejected": 403,
    "not_found": 404,
    "wrong_method": 405,
    "timeout": 408,
    "too_large": 413,
    "over_limit": 422,
    "backend": 424,
    "wrong_model": 424,
    "overloaded": 429,
    "rate_limited": 429,
    "quota_exceeded": 429,
    "abandoned": 499,
    "internal": 500,
    "upstream": 502,
    "not_ready": 503,
    "upstream_timeout": 504,
}
"""This gives the HTTP status of each kind of refusal. A reply names the kind as `error_type`."""

SEND_FEWER = "Send fewer texts at once."


class Refusal(Exception):
    """A request is not answered. The customer gets the message, and the seconds to wait if any."""

    def __init__(self, kind: str, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = STATUSES[kind]
        self.retry_after = retry_after


def overloaded() -> Refusal:
    return Refusal("overloaded", "The server is at capacity. Try again shortly.", retry_after=1)


def too_many_inputs(limit: int, advice: str = SEND_FEWER) -> Refusal:
    return Refusal(
        "over_limit",
        f"A request may have {limit:,} inputs. {advice} The server's owner can raise --max-batch.",
    )
