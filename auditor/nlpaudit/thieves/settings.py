"""These functions declare the settings that every command with simulated thieves shares."""

from typing import Any

from nlpaudit.flags import Range, setting
from nlpaudit.settings import as_optional_data

THEFT_BUDGET = Range(100, 200_000)
"""A thief may send this many queries. Fewer teach a copy little, and more take very long."""
SEED = Range(0, 2**32 - 1)
"""NumPy and scikit-learn take seeds of 32 bits."""


def corpus_setting() -> Any:
    return setting(
        "The public prose from which thieves make queries: a file, 'builtin', or a language's "
        "Wikipedia such as 'wikipedia:de'. Without it, WikiText is downloaded."
    )


def thief_data_setting() -> Any:
    return setting(
        "Text like your customers' that a thief has scraped. Without it, the thieves get half of "
        "--data.",
        convert=as_optional_data,
    )


def base_setting() -> Any:
    return setting(
        "The public checkpoint that your model was trained from. Without it, one is guessed from "
        "the model's shape.",
        metavar="MODEL",
    )


def jobs_setting() -> Any:
    return setting(
        "How many copies to train at once. Without it, the number follows the CPU cores, or is "
        "one for each GPU.",
        allowed=Range(1),
        affects_result=False,
    )


def ray_setting() -> Any:
    return setting(
        "Train the copies on the Ray cluster at this address.",
        metavar="ADDRESS",
        affects_result=False,
    )
