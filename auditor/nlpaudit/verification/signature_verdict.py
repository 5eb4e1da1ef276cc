"""The signature's part of a verdict."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nlpaudit.report.watermark import SignatureResult
from nlpaudit.tasks.kinds.label import LABEL, is_graded
from nlpaudit.verification.case import SignatureCase
from nlpaudit_watermark.alpha_budget import AlphaBudget
from nlpaudit_watermark.judgement import SMALLEST_P
from nlpaudit_watermark.label_matching import Scores, top
from nlpaudit_watermark.signature import answers_needed
from nlpaudit_watermark.signature_reading import log_p_values, word_leanings


def weigh_signature(
    case: SignatureCase, replies: Mapping[str, Any], labels_only: bool
) -> SignatureResult:
    design = case.design
    parsed: dict[int, Scores] = {}
    for number, name in enumerate(design.probes):
        with suppress(KeyError, ValueError):
            parsed[number] = LABEL.parse_reply(replies[name])
    graded = is_graded(parsed.values())
    if labels_only:
        parsed = {number: {top(reply): 1.0} for number, reply in parsed.items()}
    alpha_budget = AlphaBudget(second_statistic=graded and labels_only)
    votes = [design.votes(key) for key in case.keys.values()]
    log_p, z = log_p_values(word_leanings(design, parsed), votes)
    corrected = [
        own - alpha_budget.signature(place) for own, place in zip(log_p, case.keys, strict=True)
    ]
    best = corrected.index(min(corrected))
    # Replies that hardly vary show nothing, whatever the suspect has learnt.
    kinds = Counter(tuple(sorted(reply.items())) for reply in parsed.values())
    varied = len(parsed) - max(kinds.values(), default=0) >= 0.1 * len(design.probes)
    enough_probes = varied and 2 * len(parsed) >= len(design.probes)
    needed = answers_needed(case.mean_shift) * (1 if graded and not labels_only else 2)
    return SignatureResult(
        p_value=max(SMALLEST_P, math.exp(min(0.0, corrected[best]))),
        z=float(z[best]),
        key_id=list(case.keys.values())[best].id,
        statistic="scores" if graded and not labels_only else "labels",
        probes=len(parsed),
        signed=case.signed,
        enough_data=enough_probes and case.signed >= needed,
    )
