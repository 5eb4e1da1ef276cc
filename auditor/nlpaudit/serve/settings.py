"""What `audit serve` and `audit keys` can be told."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from nlpaudit.errors import InputError
from nlpaudit.settings import require_at_least, require_choice

Role = Literal["customer", "gateway", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
CUSTOMER, GATEWAY, OPERATOR = ROLES
ROOT_DIALECTS = ("hugging-face", "tei")
UPSTREAM_DIALECTS = ("tei", "hugging-face", "openai", "cohere", "kserve")


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_body_bytes: int = 1_000_000
    max_batch: int = 128
    max_text_chars: int = 100_000
    max_windows: int = 16
    """For each question."""
    max_requests: int = 256
    """In progress at once."""
    max_queue_tokens: int | None = None
    """Default: 16 full batches, which is 8,192 on a CPU."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, *vars(self))


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    host: str = "127.0.0.1"
    port: int = 8080
    on_flag: str | None = None
    ledger: str | None = None
    account_header: str | None = None
    rate_limit: int | None = None
    """Queries a minute, for each account that has no limit of its own."""
    limits: Limits = Limits()
    root_dialect: str | None = None
    """What `POST /` speaks. Default: as a text-embeddings-inference upstream, or Hugging Face."""
    daily_quota: int | None = None
    monthly_quota: int | None = None
    require_defences: bool = False
    upstream: str | None = None
    upstream_dialect: str | None = None
    upstream_model: str | None = None
    upstream_timeout: float = 30.0

    def __post_init__(self) -> None:
        if self.root_dialect:
            require_choice("--root-dialect", self.root_dialect, ROOT_DIALECTS)
        if self.upstream_dialect:
            require_choice("--upstream-dialect", self.upstream_dialect, UPSTREAM_DIALECTS)
        require_at_least(self, 0.01, "upstream_timeout")
        if self.upstream is None and (self.upstream_dialect or self.upstream_model):
            raise InputError("--upstream-dialect and --upstream-model need --upstream URL.")
        if self.upstream is not None and not re.fullmatch(
            r"https?://[^\s@?#/]+[^\s@?#]*", self.upstream
        ):
            raise InputError(
                "--upstream is a server's address, such as http://127.0.0.1:8000, with no password "
                "or query. A key for it goes in AUDIT_UPSTREAM_TOKEN."
            )
        if self.account_header is not None and not re.fullmatch(r"[\w-]+", self.account_header):
            raise InputError("--account-header is a header's name, such as X-Account.")
