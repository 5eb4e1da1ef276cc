"""Finds the prose that simulated thieves draw on: a file, WikiText, or the built-in text."""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nlpaudit.data.builtin_text import builtin_folder
from nlpaudit.data.examples import prose_columns
from nlpaudit.data.files import open_bytes
from nlpaudit.data.formats import (
    ARROW_MAGIC,
    JSON_SUFFIXES,
    PARQUET_MAGIC,
    files_of,
    read_lines,
    read_table,
    suffix_of,
)
from nlpaudit.data.language import ENGLISH, language_of
from nlpaudit.data.logs import Names, flatten
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, PathLike
from nlpaudit.storage.files import cache_folder, digest, file_digest, write_file
from nlpaudit_attacks.extraction.corpus import Corpus, summarise

BUILTIN = "builtin"
WIKITEXT_REPO = "Salesforce/wikitext"
WIKITEXT_FILES = tuple(f"wikitext-103-raw-v1/train-0000{i}-of-00002.parquet" for i in (0, 1))
WIKIPEDIA, WIKIPEDIA_REPO, _WIKIPEDIA_DUMP = "wikipedia:", "wikimedia/wikipedia", "20231101"
MIN_SENTENCES = 50
_SUMMARY_VERSION = 2
_TEXT_COLUMNS = ("text", "sentence", "context", "passage", "paragraph", "content", "premise")


@dataclass(frozen=True)
class NamedCorpus:
    name: str
    fingerprint: str
    corpus: Corpus


def load_corpus(
    source: PathLike | None, progress: Progress, language: str = ENGLISH
) -> NamedCorpus:
    """The default is in `language`. For any other, a caution says if it is not."""
    corpus = _find_corpus(
        source or (WIKIPEDIA + language if language != ENGLISH else None), progress
    )
    if language != ENGLISH and language_of(corpus.corpus.blocks) not in (language, None):
        progress.caution(
            f"The model's language is {language!r}, and the corpus {corpus.name} is in another, so "
            f"the simulated thieves are weaker than real ones. Give --corpus {WIKIPEDIA}{language} "
            "where the Hugging Face Hub can be reached, or a file of prose in that language."
        )
    return corpus


def _find_corpus(source: PathLike | None, progress: Progress) -> NamedCorpus:
    if isinstance(source, str) and source.startswith(WIKIPEDIA):
        with progress.stage(f"Fetching {source}"):
            shards = _download_wikipedia(source.removeprefix(WIKIPEDIA))
        if shards:
            return _summary(source, shards, progress)
        progress.caution(
            f"{source} could not be fetched from the Hugging Face Hub ({WIKIPEDIA_REPO}), so this "
            "run uses the small built-in corpus, which is English."
        )
        source = BUILTIN
    if source is not None and source != BUILTIN:
        path = Path(source).expanduser()
        return _summary(path.name, files_of(path), progress)
    if source is None:
        with progress.stage("Fetching WikiText-103"):
            shards = _download(WIKITEXT_REPO, WIKITEXT_FILES)
        if shards:
            return _summary("WikiText-103", shards, progress)
        progress.caution(
            "WikiText could not be fetched from the Hugging Face Hub, so this run uses the small "
            "built-in corpus. A real thief has far more text: give --corpus FILE for a fairer test."
        )
    return _summary(BUILTIN, sorted(builtin_folder().glob("corpus-*.txt")), progress)


def _download_wikipedia(language: str) -> list[Path]:
    """One shard, which holds far more than the sample that is kept."""
    from huggingface_hub import HfApi, constants

    folder, home = f"{_WIKIPEDIA_DUMP}.{language}", Path(constants.HF_HUB_CACHE)
    if not language.replace("-", "").isalpha():
        raise InputError(f"--corpus {WIKIPEDIA} takes a language's code, such as {WIKIPEDIA}de.")
    snapshots = home / f"datasets--{WIKIPEDIA_REPO.replace('/', '--')}" / "snapshots"
    if cached := sorted(snapshots.glob(f"*/{folder}/*.parquet")):
        return cached[:1]
    try:
        listed = HfApi().list_repo_tree(WIKIPEDIA_REPO, folder, repo_type="dataset")
        first = min(entry.path for entry in listed if entry.path.endswith(".parquet"))
    except Exception:  # As in `_download`.
        return []
    return _download(WIKIPEDIA_REPO, [first])


def _download(repository: str, names: Sequence[str]) -> list[Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    shards = []
    for name in names:
        cached = try_to_load_from_cache(repository, name, repo_type="dataset")
        try:
            found = (
                cached
                if isinstance(cached, str)
                else hf_hub_download(repository, name, repo_type="dataset")
            )
        except Exception:  # The client raises its HTTP library's errors as well as its own.
            return []
        shards.append(Path(found))
    return shards


def _summary(name: str, paths: Sequence[Path], progress: Progress) -> NamedCorpus:
    readers = [_lines(path, progress) for path in paths]
    # Saved reports hold this fingerprint, so the way that it is made must never change.
    fingerprint = digest([1, [(file_digest(p), suffix_of(p)) for p in paths]])
    cached = cache_folder("corpora") / f"{fingerprint}.{_SUMMARY_VERSION}.json.gz"
    try:
        corpus = Corpus(**json.loads(gzip.decompress(cached.read_bytes())))
    except (OSError, EOFError, ValueError, zlib.error):
        with progress.stage(f"Reading {name}"):
            corpus = summarise(line for lines in readers for line in lines)
        fields = {"blocks": corpus.blocks, "counts": corpus.counts}
        write_file(cached, gzip.compress(json.dumps(fields).encode(), compresslevel=1))
    # Counting sentences splits the whole sample, so do it only for one that may be too small.
    if len(Corpus(corpus.blocks[:5000], corpus.counts).sentences) < MIN_SENTENCES:
        raise InputError(
            f"The corpus {name} has under {MIN_SENTENCES} different sentences of 4 to 50 words. "
            "Give --corpus a larger file of prose."
        )
    return NamedCorpus(name, fingerprint, corpus)


def _lines(path: Path, progress: Progress) -> Iterator[str]:
    """A missing file is refused at once. The rest is read only when the lines are asked for."""
    with open_bytes(path) as file:
        start = file.read(6)
    if start.startswith(PARQUET_MAGIC) and path.suffix != ".gz":
        return _parquet_lines(path, progress)
    tabular = suffix_of(path) in (*JSON_SUFFIXES, ".csv", ".tsv")
    if tabular or start.startswith((PARQUET_MAGIC, *ARROW_MAGIC)):
        return _table_lines(path, progress)
    return read_lines(path, progress.notice)


def _table_lines(path: Path, progress: Progress) -> Iterator[str]:
    table = read_table(path, _TEXT_COLUMNS)
    if table.find(_TEXT_COLUMNS) is None:
        try:
            table = flatten(table, DataSettings(path), Names((*_TEXT_COLUMNS, "inputs")))
        except InputError as error:
            cause = str(error).partition(" Give --text-column")[0]
            raise InputError(f"{cause} Give --corpus a file of plain text.") from None
    for remark in table.remarks:
        progress.notice(remark)
    named = table.find([*_TEXT_COLUMNS, "inputs"])
    columns = prose_columns(table) if named is None else [named]
    # SQuAD repeats a passage for each of its questions.
    cells = (row.cells[column] for row in table.rows for column in columns)
    texts = (" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells)
    for text in dict.fromkeys(text for text in texts if isinstance(text, str)):
        yield from text.split("\n")


def _parquet_lines(path: Path, progress: Progress) -> Iterator[str]:
    from nlpaudit.data.columnar import has_column, stream_column

    if not has_column(path, "text"):
        yield from _table_lines(path, progress)
        return
    for text in stream_column(path, "text"):
        yield from str(text or "").split("\n")
