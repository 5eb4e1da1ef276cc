"""This module writes adversarial examples as training data, in JSON Lines that `--data` reads."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpaudit.adversarial.result import Adversarial, AttackResult
from nlpaudit.adversarial.settings import ATTACKS, CLASSIFIER, PADDING, SEQ2SEQ
from nlpaudit.storage.files import write_file
from nlpaudit.tasks.spans.task import locate_answer
from nlpaudit.types import Query

SCHEMA_VERSION = 1


def export(path: Path, results: Sequence[AttackResult], is_multi_label: bool) -> int:
    """Write each distinct changed input with its right answer, and return how many there are."""
    rows_by_input = {}
    for result in results:
        if result.attack == PADDING:
            # Training cuts such a text to its padding, and would teach the model to flag that.
            continue
        for example in result.examples:
            if example.text == example.original:
                continue
            if fields := _training_fields(ATTACKS[result.attack], example, is_multi_label):
                rows_by_input[example.other_text, example.text] = {
                    "schema_version": SCHEMA_VERSION,
                    **fields,
                    "attack": result.attack,
                    "outcome": example.outcome,
                }
    lines = [f"{json.dumps(row)}\n" for row in rows_by_input.values()]
    write_file(path.expanduser(), "".join(lines).encode())
    return len(lines)


def _training_fields(
    model_kind: str, example: Adversarial, is_multi_label: bool
) -> dict[str, Any] | None:
    """Return an example's input and answer, under the names that are usual for its task."""
    if model_kind == SEQ2SEQ:
        return {"source": example.text, "clean_output": example.truths[0]}
    if model_kind != CLASSIFIER:
        return _squad_fields(example)
    fields: dict[str, Any] = {"text": example.text}
    if example.other_text:
        fields = {"text": example.other_text, "text_pair": example.text}
    if example.entities:
        keys = ("start", "end", "label")
        fields["entities"] = [dict(zip(keys, entity, strict=True)) for entity in example.entities]
    else:
        fields["label"] = example.truths if is_multi_label else example.truths[0]
    fields["original"] = example.original
    return fields


def _squad_fields(example: Adversarial) -> dict[str, Any] | None:
    """Return a question in SQuAD's form, or None if no true answer is in its passage."""
    # The answer is sought in the original passage, so that it is never found in the added text.
    passage = example.original
    passage_start = example.text.find(passage)
    if passage_start < 0:
        passage = example.text
        passage_start = 0
    query = Query(example.other_text or "", passage)
    starts = {}
    for truth in example.truths:
        start = locate_answer(truth, query)
        if start >= 0:
            starts[truth] = passage_start + start
    if not starts:
        return None
    answers = {"text": list(starts), "answer_start": list(starts.values())}
    return {"question": example.other_text, "context": example.text, "answers": answers}
