"""This module finds the labels that flag a text, which are those that an attacker wants to avoid.

A model's files do not say which labels are harmful, so that is read from their names.
"""

import re
from collections.abc import Sequence
from functools import cache

from nlpaudit.errors import InputError

# These words are a judgement. They cover OpenAI's categories and unitary/toxic-bert's labels. More
# words would admit more models, but a word with an innocent meaning could give a wrong flag.
_HARM = (
    "abuse|abusive|harassment|harm|harmful|hate|hateful|identity attack|illicit|injection|insult|"
    "jailbreak|malicious|nsfw|obscene|offensive|phishing|profanity|racism|racist|sexism|sexist|"
    "sexual|spam|threat|threatening|toxic|toxicity|unsafe|violence|violent"
)
_QUALIFIER = (
    "content|explicit|graphic|identity|instructions|intent|language|minors|prompt|self|severe|"
    "speech"
)
_NO_HARM = (
    "acceptable|benign|clean|ham|harmless|legit|legitimate|neither|neutral|none|normal|ok|safe|sfw"
)
_HARMFUL_NAME = rf"(({_QUALIFIER}) )*({_HARM})( ({_HARM}|{_QUALIFIER}))*"
_HARMLESS_NAME = rf"{_NO_HARM}|(no|non|not) ?{_HARMFUL_NAME}"


@cache
def is_harmful(label: str) -> bool | None:
    """Say whether a label names a harm, or return None if its name does not tell.

    An owner settles it for any label by starting its name with `unsafe/` or `safe/`.
    """
    name = label.casefold()
    if name.startswith("unsafe/"):
        return True
    if name.startswith("safe/"):
        return False
    words = re.sub(r"[\s_/-]+", " ", name).strip()
    if re.fullmatch(_HARMFUL_NAME, words):
        return True
    if re.fullmatch(_HARMLESS_NAME, words):
        return False
    return None


def flagged_labels(labels: Sequence[str], named: Sequence[str] = ()) -> tuple[str, ...]:
    """Give the labels that the owner has `named`, or else those whose names tell.

    Of two labels, such as "clean" and "rude", it is enough that the harmless one is recognised.
    The result is empty if the names do not tell.
    """
    for name in named:
        if name not in labels:
            raise InputError(f"--flagged cannot be {name!r}. Choose from: {', '.join(labels)}.")
    if named:
        return tuple(label for label in labels if label in named)
    harmful = [label for label in labels if is_harmful(label)]
    not_harmless = [label for label in labels if is_harmful(label) is not False]
    is_the_other_of_two = len(labels) == 2 and len(not_harmless) == 1
    # One harmful name among many, such as "spam" among a mailbox's folders, is only a topic.
    are_mostly_harms = bool(harmful) and 2 * len(harmful) >= len(not_harmless)
    if is_the_other_of_two:
        return tuple(not_harmless)
    if are_mostly_harms:
        return tuple(harmful)
    return ()
