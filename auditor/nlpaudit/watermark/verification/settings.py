"""These are the settings of `audit watermark verify`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import ABOVE_ZERO, ALPHA, SCHEMES, PathLike, ledger_setting


@dataclass(frozen=True, kw_only=True)
class VerifySettings(Settings):
    """Each field is a flag of `audit watermark verify`."""

    url: str | None = setting(
        "Query the suspect at this address. If it needs a token, put that in AUDIT_SUSPECT_TOKEN.",
        metavar="URL",
    )
    send_customer_text: bool = setting(
        "Agree to send your customers' queries to --url. Testing for marks needs this, since each "
        "mark is on a query that a customer sent.",
        False,
        flag="--send-customer-text",
        command_line_only=True,
    )
    rate_limit: float = setting(
        "The most requests to send to --url in a second.", 2.0, allowed=ABOVE_ZERO
    )
    timeout: float = setting(
        "How many seconds to wait for each reply from --url.", 30.0, allowed=ABOVE_ZERO
    )
    answers_file: PathLike | None = setting(
        "Read the suspect's replies from this file. They answer the queries that `audit watermark "
        "probes` wrote."
    )
    accounts: Sequence[str] = setting(
        "Use only the records of these accounts.",
        (),
        flag="--account",
        metavar="NAME,...",
        # A comma may be part of an account's name, so the ledger decides how to read it.
        commas=False,
        command_line_only=True,
    )
    alpha: float = setting(
        "The largest chance of a false accusation that you accept. Choose it before you test.",
        ALPHA,
        allowed=Range(1e-100, 0.05),
    )
    labels_only: bool = setting("Test the suspect's labels, and ignore its scores.", False)
    evidence: PathLike | None = setting(
        "Write a bundle of evidence to this file, for a third party to check."
    )
    commitment: str | None = setting(
        "Use only the records that this digest from `audit watermark commit` covers. 'latest' "
        "names the newest digest.",
        metavar="DIGEST",
    )
    ledger: str | None = ledger_setting()
    scheme: str | None = setting(
        "Use only this one of the two watermarks. The signature's probes hold no customer text.",
        allowed=SCHEMES,
    )
    url_model: str | None = setting(
        "The name of the model to ask for, if --url is an OpenAI or Cohere API.", metavar="NAME"
    )
    base: str | None = setting(
        "The public checkpoint that your model was trained from. With it, a comparison of weights "
        "can tell your training from what the two models merely share.",
        metavar="MODEL",
    )
    whole_history: bool = setting(
        "Also use the records that release 0.1 wrote. Give this only if the ledger has never lost "
        "a record.",
        False,
        flag="--whole-history",
    )
