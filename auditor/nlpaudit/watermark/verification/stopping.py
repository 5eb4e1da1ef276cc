"""This module stops asking a suspect once its replies so far show the signature.

Looking at the replies before they are all in is another chance of a false accusation, so each early
look has a share of alpha of its own. A look tests a part of the probes that only their text
decides. Its p-value is therefore as exact as that of all the probes, whatever earlier looks showed,
and the chances of all the looks and of the final test sum to less than alpha.

Asking never stops because the replies look innocent, since a faint copy would be missed. The probes
for marks are always all sent, since it takes them all to name an account.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from nlpaudit.progress import Progress
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.schemes import Signature
from nlpaudit_watermark.evidence.alpha_budget import EARLY_LOOK_SHARE, EARLY_LOOKS


class EarlyStopping:
    """This hands out a case's probes in stages, and tests the signature after each of them."""

    def __init__(self, case: Case, alpha: float, labels_only: bool) -> None:
        self.case = case
        """This is the case to decide. After an early stop, it has the tests of that look."""
        self._alpha = alpha
        self._labels_only = labels_only
        self._positions = {name: _position(query.text) for name, query in case.probes.items()}

    def stages(self, replies: Mapping[str, Any]) -> Iterator[list[str]]:
        """Yield the ids to ask next. The caller adds to `replies` before it takes another stage."""
        remaining = list(self._positions)
        for end in EARLY_LOOKS:
            yield [name for name in remaining if self._positions[name] < end]
            remaining = [name for name in remaining if self._positions[name] >= end]
            signatures = self.signatures_at(end)
            if any(self._is_found(signature, replies) for signature in signatures):
                self.case = replace(self.case, signatures=signatures)
                marks = set(self.case.marks.ids)
                remaining = [name for name in remaining if name in marks]
                break
        yield remaining

    def signatures_at(self, end: float) -> list[Signature]:
        """Return the tests of the look that comes after this share of the probes."""
        later = frozenset(name for name, position in self._positions.items() if position >= end)
        return [
            replace(signature, share=signature.share * EARLY_LOOK_SHARE, not_asked=later)
            for signature in self.case.signatures
        ]

    def _is_found(self, signature: Signature, replies: Mapping[str, Any]) -> bool:
        result = signature.test(replies, self._alpha, self._labels_only, Progress())
        return result.p_value < self._alpha


def _position(text: str) -> float:
    """Give a probe a number from 0 to 1 by its first text, so a reranker's list stays together.

    It must not depend on the other probes, or each choice of flags would give a new set of looks.
    """
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:4]) / 2**32
