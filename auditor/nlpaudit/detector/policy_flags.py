"""These are the flags of `audit detector set`, with the values that a policy may hold."""

from dataclasses import dataclass

from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import ACTIONS, SCOPES


@dataclass(frozen=True, kw_only=True)
class PolicyFlags(Settings):
    """Making one checks its values. None leaves a part of the policy as it is."""

    on_flag: str | None = setting(
        "What to do with the queries in --scope: log them, reject them, or give a wrong answer "
        "(decoy). A new detector only logs.",
        allowed=ACTIONS,
    )
    scope: str | None = setting(
        "Act on each query that reads as nonsense (query), on every query of an account under "
        "alert (account), or in both cases.",
        allowed=SCOPES,
    )
    tolerance: float | None = setting(
        "The share of an account's queries that may be nonsense without raising an alert. It "
        "starts at 0.25.",
        allowed=Range(0.01, 0.9, hint="For 25%, give 0.25."),
        metavar="SHARE",
    )
    false_alerts: float | None = setting(
        "The largest chance that an account within --tolerance ever raises an alert. It starts at "
        "0.0001.",
        allowed=Range(1e-30, 0.05, hint="For 1 in 10,000, give 0.0001."),
        metavar="CHANCE",
    )
    act_on_watch: bool | None = setting(
        "Act on an account that is only on watch as if it were under alert. This also affects "
        "honest customers from another domain."
    )
    samples: int | None = setting(
        "Keep each account's last N unfamiliar queries, for `audit detector show`. With 0, those "
        "already kept are erased.",
        allowed=Range(0, 100),
        metavar="N",
    )
