"""These functions upgrade the detector and its policy."""

from nlpaudit.storage.files import Document


def upgrade_detector(stored: Document) -> Document:
    """Upgrade `detector.json`. The parts that an earlier version lacks are left empty.

    Version 2 added the weights of words, the scores of everyday text, the detector that reads
    only text, and the norms of the owner's traffic. Version 3 added the lexicon.
    """
    empty: Document = {"by_text": None, "norms": None, "lexicon": None, "everyday": []}
    upgraded = empty | stored
    for head in ("membership", "fluency"):
        upgraded[head] = {"words": None} | stored[head]
    return upgraded


def upgrade_detector_policy(stored: Document) -> Document:
    """Upgrade `detector-policy.json`. Settings that were added within version 1 are off."""
    return {"accepted": [], "act_on_watch": False, "samples": 0} | stored
