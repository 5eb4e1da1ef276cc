"""The models and the text that the speed benchmark runs on."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import tokenizers
import torch

from harness import DISTILBERT, MINILM, QA_VICTIM, SENTENCE_VICTIM
from nlpaudit import DataSettings, Progress, Query
from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model import libraries
from nlpaudit.model.inputs import fixed_sample, read_queries
from nlpaudit.storage.files import digest
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit.tasks.spans.task import SpanQa
from nlpaudit.thieves.queries.sources import Sources

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    model: str
    task: str
    head: str
    """What follows AutoModel in its class's name."""
    timed_rows: int
    """The first so many queries are timed, which takes at most a few seconds in fp32."""
    queries: list[Query]
    """Changed answers are counted on these."""
    others: list[Query]
    """Rows of the same kind, for whatever must be calibrated or chosen."""

    @property
    def others_digest(self) -> str:
        return digest([query.texts for query in self.others])[:16]


@dataclass(frozen=True)
class Material:
    workloads: dict[str, Workload]
    student: str
    nonsense: list[Query]
    device: torch.device
    scratch: Path
    work: Path
    """This keeps the conversions and the fp32 answers from one run to the next."""
    repeats: int
    """The timed rows are sent this many times over."""


def gather(
    data: Path | None,
    at_random: bool,
    rows: int | None,
    device: torch.device,
    scratch: Path,
    work: Path,
) -> Material:
    """A GPU gets ten times the rows, or it would finish before it is warm."""
    scale = 10 if device.type == "cuda" else 1
    source = data / "wiki/wiki.train.tokens.gz" if data else "builtin"
    corpus = load_corpus(source, Progress()).corpus.split()[0]

    def made(task, count):
        return Sources(task, corpus).queries("wiki", count)

    def read(name):
        return read_queries(DataSettings(data / name), None, Progress())

    if data:
        whole = [query for query in read("sst2/train.tsv.gz") if query.text.rstrip().endswith(".")]
        sentences, others = read("sst2/dev.tsv"), fixed_sample(whole, 1000)
        asked = fixed_sample(read("squad/dev-v1.1.json.gz"), 1504)
    else:
        texts = [*map(Query, builtin_sample(1600))]
        sentences, others = texts[::2], texts[1::2]
        asked = made(SpanQa(SpanHead()), 1504)
    random.Random(0).shuffle(asked)
    ranked = [Query(asked[n - n % 8].text, own.pair[:400]) for n, own in enumerate(asked)]
    names = SENTENCE_VICTIM, QA_VICTIM, DISTILBERT
    classifier, reader, student = _random(corpus, scratch) if at_random else names
    labelling = "ForSequenceClassification"
    workloads = {
        "sentences": Workload(classifier, "sentence", labelling, 192, sentences, others),
        "qa": Workload(reader, "qa", "ForQuestionAnswering", 32, asked[:400], asked[800:]),
        "embeddings": Workload(MINILM, "embedding", "", 256, sentences, others),
        "reranking": Workload(RERANKER, "rerank", labelling, 160, ranked[:800], ranked[800:]),
    }
    sized = {k: replace(w, queries=w.queries[:rows]) for k, w in workloads.items()}
    nonsense = made(Sentence(SingleLabel(("a", "b"))), 2000 * scale)[:rows]
    return Material(sized, student, nonsense, device, scratch, work, scale)


def _random(corpus, scratch: Path) -> list[str]:
    transformers, words = libraries.transformers(), tokenizers.BertWordPieceTokenizer()
    words.train_from_iterator(corpus.blocks, 30_522, min_frequency=1, show_progress=False)
    tokenizer = transformers.BertTokenizer(vocab=words.get_vocab(), model_max_length=512)
    config, folders = transformers.BertConfig(vocab_size=len(tokenizer)), []
    for seed, head in enumerate(("ForSequenceClassification", "ForQuestionAnswering", "Model")):
        torch.manual_seed(seed)
        folders.append(str(scratch / head))
        getattr(transformers, f"Bert{head}")(config).save_pretrained(folders[-1])
        tokenizer.save_pretrained(folders[-1])
    return folders
