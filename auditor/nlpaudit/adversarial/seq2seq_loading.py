"""This module opens a sequence-to-sequence model, and reads the inputs to give it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.adversarial.session import Session
from nlpaudit.data.examples import Fields, read_examples
from nlpaudit.errors import InputError
from nlpaudit.model.inputs import open_table
from nlpaudit.model.load.architecture import usable_length
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.generator import load_generator
from nlpaudit.settings import DataSettings
from nlpaudit.storage.files import digest
from nlpaudit_attacks.adversarial.seq2sick.model import Seq2SeqModel

_INPUT_COLUMNS = ("source", "src", "input", "article", "document", "text", "sentence")
_REFERENCE_COLUMNS = ("target", "tgt", "summary", "highlights", "translation")
_FIELDS = Fields(_INPUT_COLUMNS, None, (), labelled=False)
_SPARE_TOKENS = 2
"""This much of the model's length is left free, since a changed text may need more tokens."""
_MOST_CHARS_PER_TOKEN = 100
"""A text is first cut at this generous rate, so that a very long one is not tokenized whole."""


@dataclass(frozen=True)
class LoadedSeq2Seq:
    """This is a model, with a digest of everything that decides its outputs."""

    model: Seq2SeqModel
    fingerprint: str


def read_texts(data: DataSettings, session: Session) -> dict[str, str]:
    """Map each distinct input to its place in the file."""
    table = open_table(data, _INPUT_COLUMNS + _REFERENCE_COLUMNS)
    input_column = table.find(_INPUT_COLUMNS)
    if not data.text_column and input_column is not None:
        # Naming the column avoids a notice that the column of references is not used.
        data = replace(data, text_column=str(input_column + 1))
    place_by_text: dict[str, str] = {}
    for example in read_examples(table, _FIELDS, data, session.progress):
        if example.query:
            place_by_text.setdefault(" ".join(example.query.text.split()), example.place)
    return place_by_text


def find_prefix(folder: ModelFolder, user_prefix: str | None, texts: Sequence[str]) -> str:
    """Return the prefix that names the task: the user's, or the one that every text starts with.

    T5 does whichever task its input names. So a model whose config lists prefixes is refused
    without one, because the audit would be of no task at all.
    """
    if user_prefix is not None:
        stripped = user_prefix.strip()
        return f"{stripped} " if stripped else ""
    tasks = (folder.config.get("task_specific_params") or {}).values()
    prefixes = [task["prefix"] for task in tasks if isinstance(task, dict) and task.get("prefix")]
    if not prefixes:
        return ""
    for prefix in prefixes:
        if all(text.startswith(prefix) for text in texts):
            return str(prefix)
    choices = ", ".join(repr(prefix.strip()) for prefix in prefixes)
    raise InputError(
        f"This model's task is named by a prefix. Give --prefix one of {choices}, or your own, "
        "or '' for none."
    )


def load_seq2seq(folder: ModelFolder, prefix: str, session: Session) -> LoadedSeq2Seq:
    """Load a model for the attack, and check that its length and its tokenizer will do."""
    loaded = load_generator(folder, from_text=True, progress=session.progress)
    input_tokens = session.settings.input_tokens
    room = usable_length(folder) - len(loaded.tokenizer(prefix).input_ids) - _SPARE_TOKENS
    if input_tokens > room:
        raise InputError(f"This model reads {room} tokens of text at most. Lower --input-tokens.")
    # This is a judgement. It leaves room for a translation, and longer outputs slow every step.
    output_tokens = min(room, input_tokens * 3 // 2 + 4)
    model = Seq2SeqModel(loaded.network.to(session.device), loaded.tokenizer, prefix, output_tokens)
    if model.decode(model.output_pieces("a a")) != "a a":
        raise InputError(
            f"The tokenizer of {folder.path} cannot turn its tokens back into text. Give "
            "--tokenizer the one that the model was trained with."
        )
    return LoadedSeq2Seq(model, fingerprint=digest([loaded.fingerprint, prefix, output_tokens]))


def truncate(model: Seq2SeqModel, text: str, limit: int) -> str:
    """Return the whole words that fit in `limit` tokens, spelt as the model reads them."""
    text = text.removeprefix(model.prefix)
    ids = model.encode(text[: _MOST_CHARS_PER_TOKEN * limit])
    body = [ids[position] for position in model.body(ids)]
    if len(body) <= limit:
        return model.decode(body)
    word_starts = [index for index in range(1, limit + 1) if model.starts_word(body[index])]
    # A first word that is longer than the limit is cut in the middle.
    end = max(word_starts, default=limit)
    return model.decode(body[:end])
