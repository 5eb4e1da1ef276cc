"""This module loads the prose that simulated thieves draw their queries from.

It comes from the user's file, from WikiText or a Wikipedia on the Hugging Face Hub, or from the
small built-in corpus. Each is summarised once, and the summary is cached.
"""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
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
from nlpaudit.data.logs import Names, UnclearTextError, flatten
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, PathLike
from nlpaudit.storage.files import cache_folder, digest, file_digest, write_file
from nlpaudit_attacks.extraction.corpus import Corpus, summarise

BUILTIN = "builtin"
WIKITEXT_REPO = "Salesforce/wikitext"
WIKITEXT_FILES = (
    "wikitext-103-raw-v1/train-00000-of-00002.parquet",
    "wikitext-103-raw-v1/train-00001-of-00002.parquet",
)
WIKIPEDIA = "wikipedia:"
"""A language's code follows this prefix, as in `--corpus wikipedia:de`."""
WIKIPEDIA_REPO = "wikimedia/wikipedia"
_WIKIPEDIA_DUMP = "20231101"
MIN_SENTENCES = 50
"""This is a judgement. It lets a small trial run, and refuses a file that is hardly prose."""
_PARAGRAPHS_TO_COUNT = 5000
"""Splitting paragraphs into sentences is slow, so the minimum is checked on this many."""
_SUMMARY_VERSION = 2
"""Raise this when the summary of a corpus changes, so that cached ones are not reused."""
_TEXT_COLUMNS = ("text", "sentence", "context", "passage", "paragraph", "content", "premise")
_TEXT_OR_REQUEST_COLUMNS = (*_TEXT_COLUMNS, "inputs")
_TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")


@dataclass(frozen=True)
class NamedCorpus:
    """This is a corpus, with the name and the fingerprint by which reports refer to it."""

    name: str
    fingerprint: str
    corpus: Corpus


def load_corpus(
    source: PathLike | None, progress: Progress, language: str = ENGLISH
) -> NamedCorpus:
    """Load the corpus that `--corpus` names, or else the default one for the model's language."""
    if language == ENGLISH:
        return _load_source(source or None, progress)
    named_corpus = _load_source(source or WIKIPEDIA + language, progress)
    if language_of(named_corpus.corpus.blocks) not in (language, None):
        progress.caution(
            f"The model's language is {language!r}, and the corpus {named_corpus.name} is in "
            "another, so the simulated thieves are weaker than real ones. Give --corpus "
            f"{WIKIPEDIA}{language} where the Hugging Face Hub can be reached, or a file of prose "
            "in that language."
        )
    return named_corpus


def _load_source(source: PathLike | None, progress: Progress) -> NamedCorpus:
    """Load a corpus. If one cannot be fetched, the built-in corpus stands in, with a caution."""
    if source is None:
        with progress.stage("Fetching WikiText-103"):
            shards = _download(WIKITEXT_REPO, WIKITEXT_FILES)
        if shards:
            return _load_files("WikiText-103", shards, progress)
        progress.caution(
            "WikiText could not be fetched from the Hugging Face Hub, so this run uses the small "
            "built-in corpus. A real thief has far more text: give --corpus FILE for a fairer test."
        )
    elif isinstance(source, str) and source.startswith(WIKIPEDIA):
        with progress.stage(f"Fetching {source}"):
            shards = _download_wikipedia(source.removeprefix(WIKIPEDIA))
        if shards:
            return _load_files(source, shards, progress)
        progress.caution(
            f"{source} could not be fetched from the Hugging Face Hub ({WIKIPEDIA_REPO}), so this "
            "run uses the small built-in corpus, which is English."
        )
    elif source != BUILTIN:
        path = Path(source).expanduser()
        return _load_files(path.name, files_of(path), progress)
    return _load_files(BUILTIN, sorted(builtin_folder().glob("corpus-*.txt")), progress)


def _download_wikipedia(language: str) -> list[Path]:
    """Fetch the first shard of a Wikipedia, which holds far more than the summary keeps."""
    from huggingface_hub import HfApi, constants

    if not language.replace("-", "").isalpha():
        raise InputError(f"--corpus {WIKIPEDIA} takes a language's code, such as {WIKIPEDIA}de.")
    folder = f"{_WIKIPEDIA_DUMP}.{language}"
    repository_cache = Path(
        constants.HF_HUB_CACHE, "datasets--" + WIKIPEDIA_REPO.replace("/", "--")
    )
    if cached_shards := sorted(repository_cache.glob(f"snapshots/*/{folder}/*.parquet")):
        return cached_shards[:1]
    try:
        entries = HfApi().list_repo_tree(WIKIPEDIA_REPO, folder, repo_type="dataset")
        first_shard = min(entry.path for entry in entries if entry.path.endswith(".parquet"))
    except Exception:  # The client raises its HTTP library's errors as well as its own.
        return []
    return _download(WIKIPEDIA_REPO, [first_shard])


def _download(repository: str, file_names: Sequence[str]) -> list[Path]:
    """Fetch a data set's files unless they are cached. Give none if any cannot be fetched."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    shards = []
    for name in file_names:
        location = try_to_load_from_cache(repository, name, repo_type="dataset")
        if not isinstance(location, str):
            try:
                location = hf_hub_download(repository, name, repo_type="dataset")
            except Exception:  # The client raises its HTTP library's errors as well as its own.
                return []
        shards.append(Path(location))
    return shards


def _load_files(name: str, paths: Sequence[Path], progress: Progress) -> NamedCorpus:
    """Summarise files as one corpus, or take their summary from the cache."""
    readers = [_read_lines(path, progress) for path in paths]
    # Saved reports hold this fingerprint, so the way that it is made must never change.
    fingerprint = digest([1, [(file_digest(path), suffix_of(path)) for path in paths]])
    cache_file = cache_folder("corpora") / f"{fingerprint}.{_SUMMARY_VERSION}.json.gz"
    try:
        corpus = Corpus(**json.loads(gzip.decompress(cache_file.read_bytes())))
    except (OSError, EOFError, ValueError, zlib.error):
        with progress.stage(f"Reading {name}"):
            corpus = summarise(chain.from_iterable(readers))
        summary = json.dumps({"blocks": corpus.blocks, "counts": corpus.counts})
        write_file(cache_file, gzip.compress(summary.encode(), compresslevel=1))

    first_part = Corpus(corpus.blocks[:_PARAGRAPHS_TO_COUNT], corpus.counts)
    if len(first_part.sentences) < MIN_SENTENCES:
        raise InputError(
            f"The corpus {name} has under {MIN_SENTENCES} different sentences of 4 to 50 words. "
            "Give --corpus a larger file of prose."
        )
    return NamedCorpus(name, fingerprint, corpus)


def _read_lines(path: Path, progress: Progress) -> Iterator[str]:
    """Choose a file's reader. A missing file is refused at once, but no line is read until used."""
    with open_bytes(path) as file:
        start = file.read(8)
    if start.startswith(PARQUET_MAGIC) and path.suffix != ".gz":
        return _parquet_lines(path, progress)
    if suffix_of(path) in _TABLE_SUFFIXES or start.startswith((PARQUET_MAGIC, *ARROW_MAGIC)):
        return _table_lines(path, progress)
    return read_lines(path, progress.notice)


def _table_lines(path: Path, progress: Progress) -> Iterator[str]:
    """Yield the lines of the texts in a table or a request log."""
    table = read_table(path, _TEXT_COLUMNS)
    if table.find(_TEXT_COLUMNS) is None:
        try:
            table = flatten(table, DataSettings(path), Names(_TEXT_OR_REQUEST_COLUMNS))
        except UnclearTextError as error:
            # The usual fix is --text-column, which does not apply to a corpus.
            raise InputError(f"{error.problem} Give --corpus a file of plain text.") from None
    for remark in table.remarks:
        progress.notice(remark)

    text_column = table.find(_TEXT_OR_REQUEST_COLUMNS)
    columns = prose_columns(table) if text_column is None else [text_column]
    texts = []
    for row in table.rows:
        for column in columns:
            cell = row.cells[column]
            if isinstance(cell, list):
                texts.append(" ".join(str(item) for item in cell))
            elif isinstance(cell, str):
                texts.append(cell)
    # Each text is used once, as SQuAD repeats a passage for each of its questions.
    for text in dict.fromkeys(texts):
        yield from text.split("\n")


def _parquet_lines(path: Path, progress: Progress) -> Iterator[str]:
    """Stream the lines of a Parquet file's `text` column. Without one, read it as any table."""
    from nlpaudit.data.columnar import has_column, stream_column

    if not has_column(path, "text"):
        yield from _table_lines(path, progress)
        return
    for text in stream_column(path, "text"):
        yield from str(text or "").split("\n")
