"""Which language a model and its data are in. Thieves must write the same one."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

ENGLISH = "en"
_TEXTS, _AT_ONCE = 400, 10
_CLEAR_MAJORITY, _SURE = 0.7, 0.9


def language_of(texts: Sequence[str]) -> str | None:
    """Its ISO 639 code, or None for text of no one language."""
    texts = [text[:500] for text in texts[:: 1 + len(texts) // _TEXTS]]
    # A short text alone is often taken for another language.
    joined = (" ".join(texts[at : at + _AT_ONCE]) for at in range(0, len(texts), _AT_ONCE))
    found = [_identifier().classify(text.encode(errors="replace")) for text in joined]
    votes = Counter(code for code, chance in found if chance >= _SURE)
    code, count = (votes.most_common(1) or [(None, 0)])[0]
    return code if count >= _CLEAR_MAJORITY * len(found) else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
