"""This module reads a search, which is a query with a list of documents, as one pair a document.

Rerank requests have this shape, and so do the rows that rerankers are trained on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.data.batches import cells_for_item
from nlpaudit.data.files import check_size
from nlpaudit.data.nested import CellPath, column_names, parse_if_json, resolve_path
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError

_SCORE_QUERY_NAMES = ("text1", "queries", "data1")
"""vLLM's `/score` also takes a list under these names, with one query for each document."""
QUERY_NAMES = ("query", "question", "anchor", "source_sentence", *_SCORE_QUERY_NAMES)
_DOCUMENT_NAMES = ("documents", "texts", "docs", "passages", "sentences", "text_2", "data_2")
_VAGUE_DOCUMENT_NAMES = ("items", "input", "records", "contexts")
"""Some APIs use these for the documents. They count only where no list has a plainer name."""
_RELEVANCE_BY_NAME = {
    **dict.fromkeys(("pos", "positive", "positives", "positive_passages", "positive_ctxs"), 1),
    **dict.fromkeys(("neg", "negative", "negatives", "negative_passages", "negative_ctxs"), 0),
    **dict.fromkeys(("hard_negatives", "hard_negative_ctxs"), 0),
}
"""A training row keeps its relevant and its irrelevant documents in lists with these names."""
_PASSAGE_NAMES = ("context", "passage", "paragraph")
"""A list with one of these names is the sentences of one passage."""


@dataclass(frozen=True)
class DocumentList:
    """This says where a row has a list of documents."""

    path: CellPath
    relevance: int | None = None
    """This is the grade of all its documents, if the list's name gives one."""


@dataclass(frozen=True)
class Search:
    """This says where a row has its query and its documents."""

    query: CellPath
    lists: Sequence[DocumentList]

    def holds(self, path: CellPath) -> bool:
        """Say whether a path leads to a part of a document."""
        prefixes = tuple(f"{documents.path.title}." for documents in self.lists)
        return path.title.startswith(prefixes)


def find_search(
    table: Table, paths: Iterable[CellPath], pair_path: CellPath | None
) -> Search | None:
    """Find a query among `paths` that has lists of documents beside it, or at `pair_path`."""
    sample = replace(table, rows=table.sample)
    for query in _query_paths(sample, paths):
        lists = [DocumentList(pair_path)] if pair_path else _lists_beside(sample, query)
        lists = [documents for documents in lists if not _is_one_passage(documents.path, query)]
        # Only a request for scores has these names, so there a lone document needs no list.
        is_request = bool(lists) and query.name in ("queries", "data1")
        if is_request or any(_holds_lists(sample, documents.path) for documents in lists):
            return Search(query, lists)
    return None


def one_document_a_row(
    table: Table, search: Search, text_column: int, pair_column: str | None
) -> Table:
    """Give each document a row, with the document and its relevance in two new last columns."""
    header = column_names(table)
    titles = " and ".join(documents.path.title for documents in search.lists)
    header += [f"{titles} (each document)", f"{titles} (relevance)"]
    rows: list[Row] = []
    for row in table.rows:
        documents = _graded_documents(row, search)
        row_count = len(rows) + len(documents)
        check_size(table.path, rows=row_count, values=row_count * len(header))
        if not documents:
            rows.append(Row(row.place, [*row.cells, None, None]))
        for index, (document, relevance) in enumerate(documents):
            place = f"{row.place}, document {index + 1}"
            text = _document_text(document, f"{table.path}, {place}")
            cells = cells_for_item(row.cells, index, len(documents))
            if isinstance(cells[text_column], list) and len(cells[text_column]) > 1:
                # The request had more queries or fewer than documents, so it was refused.
                cells[text_column] = None
            rows.append(Row(place, [*cells, text, relevance]))

    aliases = dict(table.aliases)
    for name in ("text", "query"):
        aliases[name] = text_column
    for name in ("text_pair", "text_2"):
        aliases[plain_name(name)] = table.width
    if pair_column:
        aliases[plain_name(pair_column)] = table.width
    if any(documents.relevance is not None for documents in search.lists):
        aliases["relevance"] = table.width + 1
    remark = (
        f"Each document in {titles} is paired with {search.query.title}, so the "
        f"{len(table.rows):,} rows hold {len(rows):,} queries."
    )
    remarks = [*table.remarks, remark]
    return replace(table, header=header, rows=rows, remarks=remarks, aliases=aliases)


def _query_paths(sample: Table, paths: Iterable[CellPath]) -> list[CellPath]:
    """List the paths that are named like a query and hold one."""
    query_names = [plain_name(name) for name in QUERY_NAMES]
    candidates = []
    for path in paths:
        if path.name == "inputs":
            candidates += [path.child(name) for name in QUERY_NAMES]
        elif path.name in query_names:
            candidates.append(path)
    return [path for path in candidates if any(_has_query(row, path) for row in sample.rows)]


def _has_query(row: Row, path: CellPath) -> bool:
    query = path.value_in(row)
    if query and isinstance(query, list) and path.name in _SCORE_QUERY_NAMES:
        query = query[0]
    return isinstance(query, str)


def _lists_beside(sample: Table, query: CellPath) -> list[DocumentList]:
    """Find the documents in the object that holds the query."""
    prefix = f"{query.parent_title}." if query.is_dotted else ""
    lists = []
    for name in _DOCUMENT_NAMES:
        if path := resolve_path(sample, prefix + name):
            lists.append(DocumentList(path))
    if lists:
        # The positives beside a whole list of documents are usually in that list too.
        return lists
    for name, relevance in _RELEVANCE_BY_NAME.items():
        if path := resolve_path(sample, prefix + name):
            lists.append(DocumentList(path, relevance))
    for name in _VAGUE_DOCUMENT_NAMES:
        if not lists and (path := resolve_path(sample, prefix + name)):
            lists.append(DocumentList(path))
    return lists


def _is_one_passage(path: CellPath, query: CellPath) -> bool:
    """Say whether a list is a passage's sentences. Beside a question, that is the usual meaning."""
    if query.name != "question":
        return path.name in _PASSAGE_NAMES
    usual_names = {plain_name(name) for name in (*_DOCUMENT_NAMES, *_RELEVANCE_BY_NAME)}
    parts = {plain_name(part) for part in path.title.split(".")}
    return path.name == "sentences" or usual_names.isdisjoint(parts)


def _holds_lists(sample: Table, path: CellPath) -> bool:
    return any(isinstance(parse_if_json(path.value_in(row)), list) for row in sample.rows)


def _graded_documents(row: Row, search: Search) -> list[tuple[Any, int | None]]:
    """List a row's documents, each with its relevance. A lone document needs no list."""
    graded: list[tuple[Any, int | None]] = []
    for documents in search.lists:
        cell = documents.path.value_in(row)
        parsed = parse_if_json(cell)
        if isinstance(parsed, list):
            graded += [(document, documents.relevance) for document in parsed]
        elif cell not in (None, "", "[]"):
            graded.append((cell, documents.relevance))
    return graded


def _document_text(document: Any, place: str) -> Any:
    """Give the text of a document, which is a string or, as Cohere allows, an object."""
    if isinstance(document, dict) and "text" in document:
        document = document["text"]
    if isinstance(document, dict | list):
        raise InputError(
            f'{place}: a document must be a string, or an object with a "text". '
            "Give --pair-column the path to its text, such as documents.content."
        )
    return document
