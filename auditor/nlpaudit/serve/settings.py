"""These are the settings of `audit serve`, and the roles that `audit keys` can give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from nlpaudit.apis.table import API_MODULES
from nlpaudit.errors import InputError
from nlpaudit.flags import Pattern, Range, Settings, setting
from nlpaudit.settings import (
    ACTIONS,
    flagged_setting,
    ledger_setting,
    normalize_setting,
    require_normalize_for,
)

Role = Literal["customer", "gateway", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
CUSTOMER, GATEWAY, OPERATOR = ROLES
ROOT_DIALECTS = ("hugging-face", "tei", "vllm", "infinity")


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """These bound what the server takes on. Each field is a flag of `audit serve`."""

    max_body_bytes: int = setting(
        "The most bytes in a request's body.", 1_000_000, allowed=Range(1)
    )
    max_batch: int = setting("The most inputs in one request.", 128, allowed=Range(1))
    max_text_chars: int = setting("The most characters in one text.", 100_000, allowed=Range(1))
    max_windows: int = setting(
        "The most windows that one long text may be split into.", 16, allowed=Range(1)
    )
    max_requests: int = setting("The most requests in progress at once.", 256, allowed=Range(1))
    max_queue_tokens: int | None = setting(
        "The most tokens that may wait for the model. Without it, that is 16 full batches: 8192 "
        "tokens on a CPU, and 262144 on a GPU.",
        allowed=Range(1),
    )


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Settings):
    """Each field but `limits` is a flag of `audit serve`."""

    host: str = setting(
        "The address to listen on. Before other machines can be served, make a key with `audit "
        "keys add`.",
        "127.0.0.1",
    )
    port: int = setting(
        "The port to listen on. With 0, a free one is taken.", 8080, allowed=Range(0, 65535)
    )
    workers: int = setting(
        "How many processes answer on the port. Each loads the model, and they divide the "
        "--threads among them.",
        1,
        allowed=Range(1, 256),
    )
    on_flag: str | None = setting(
        "What to do with a query that the detector flags. Without it, the server follows `audit "
        "detector set`.",
        allowed=ACTIONS,
    )
    ledger: str | None = ledger_setting()
    account_header: str | None = setting(
        "Trust a gateway to name each request's account in this header.",
        allowed=Pattern(r"[\w-]+", "a header's name, such as X-Account"),
        metavar="NAME",
    )
    rate_limit: int | None = setting(
        "The most queries in a minute, for each account that has no limit of its own.",
        allowed=Range(1),
    )
    normalize: bool = normalize_setting()
    flagged: Sequence[str] = flagged_setting()
    limits: Limits = Limits()
    root_dialect: str | None = setting(
        "Whose replies to give where servers differ. 'tei' makes POST / speak the API of "
        "text-embeddings-inference. 'vllm' and 'infinity' decide /classify and /rerank. Without "
        "this flag it is 'hugging-face', or the kind of server that --upstream is.",
        allowed=ROOT_DIALECTS,
    )
    daily_quota: int | None = setting(
        "The most queries in a UTC day, for each account that has no quota of its own.",
        allowed=Range(1),
    )
    monthly_quota: int | None = setting(
        "The most queries in a calendar month, for each account that has no quota of its own.",
        allowed=Range(1),
    )
    require_defences: bool = setting(
        "Refuse to answer unless both the detector and the watermark are working.", False
    )
    upstream: str | None = setting(
        "Guard your own server at this address, which then runs the model.",
        allowed=Pattern(
            r"https?://[^\s@?#/]+[^\s@?#]*",
            "a server's address, such as http://127.0.0.1:8000, with no password or query. A key "
            "for it goes in AUDIT_UPSTREAM_TOKEN",
        ),
        metavar="URL",
    )
    upstream_dialect: str | None = setting(
        "The API that --upstream speaks. Without it, this is found out from that server.",
        allowed=tuple(API_MODULES),
        metavar="NAME",
    )
    upstream_model: str | None = setting(
        "The model's name at --upstream. Without it, the first that is listed there is used.",
        metavar="NAME",
    )
    upstream_timeout: float = setting(
        "How long to wait for each reply from --upstream.",
        30.0,
        allowed=Range(0.01),
        metavar="SECONDS",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_normalize_for(self.flagged, self.normalize)
        if self.upstream is None and (self.upstream_dialect or self.upstream_model):
            raise InputError("--upstream-dialect and --upstream-model need --upstream URL.")
