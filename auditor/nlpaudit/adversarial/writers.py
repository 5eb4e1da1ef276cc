"""Opens a sequence-to-sequence model and the inputs to give it."""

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
from nlpaudit_attacks.adversarial.seq2sick.writer import Writer

_FIELDS = Fields(
    ("source", "src", "input", "article", "document", "text", "sentence"), None, (), labelled=False
)
_OTHER_COLUMNS = ("target", "tgt", "summary", "highlights", "translation")


@dataclass(frozen=True)
class Author:
    writer: Writer
    fingerprint: str


def read_texts(data: DataSettings, session: Session) -> dict[str, str]:
    """Each different input, with its place."""
    table, found = open_table(data, _FIELDS.text + _OTHER_COLUMNS), dict[str, str]()
    # A column of references is no second input, and needs no notice.
    if not data.text_column and (column := table.find(_FIELDS.text)) is not None:
        data = replace(data, text_column=str(column + 1))
    for example in read_examples(table, _FIELDS, data, session.progress):
        if example.query:
            found.setdefault(" ".join(example.query.text.split()), example.place)
    return found


def find_prefix(folder: ModelFolder, given: str | None, texts: Sequence[str]) -> str:
    """T5 does the task that its input names, so an audit without one would be of no task."""
    if given is not None:
        return given.strip() + " " if given.strip() else ""
    tasks = (folder.config.get("task_specific_params") or {}).values()
    known = [task["prefix"] for task in tasks if isinstance(task, dict) and task.get("prefix")]
    used = [prefix for prefix in known if all(text.startswith(prefix) for text in texts)]
    if known and not used:
        raise InputError(
            f"This model's task is named by a prefix. Give --prefix one of "
            f"{', '.join(repr(prefix.strip()) for prefix in known)}, or your own, or '' for none."
        )
    return used[0] if used else ""


def open_author(folder: ModelFolder, prefix: str, session: Session) -> Author:
    loaded, tokens = load_generator(folder, True, session.progress), session.settings.input_tokens
    room = usable_length(folder) - len(loaded.tokenizer(prefix).input_ids) - 2
    if tokens > room:
        raise InputError(f"This model reads {room} tokens of text at most. Lower --input-tokens.")
    longest = min(room, tokens * 3 // 2 + 4)
    writer = Writer(loaded.network.to(session.device), loaded.tokenizer, prefix, longest)
    if writer.decode(writer.output_pieces("a a")) != "a a":
        raise InputError(
            f"The tokenizer of {folder.path} cannot turn its tokens back into text. Give "
            "--tokenizer the one that the model was trained with."
        )
    return Author(writer, digest([loaded.fingerprint, prefix, longest]))


def cut(writer: Writer, text: str, tokens: int) -> str:
    """The whole words that fit, as the model reads them."""
    ids = writer.encode(text.removeprefix(writer.prefix)[: 100 * tokens])
    body = [ids[position] for position in writer.body(ids)]
    ends = [n for n in range(1, len(body[: tokens + 1])) if writer.starts_word(body[n])]
    return writer.decode(body[: max(ends, default=tokens)] if len(body) > tokens else body)
