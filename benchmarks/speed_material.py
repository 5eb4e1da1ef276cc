"""The models and the text that the speed benchmark runs on."""

from dataclasses import dataclass
from pathlib import Path

import tokenizers
import torch

from harness import DISTILBERT, QA_VICTIM, SENTENCE_VICTIM
from nlpaudit import DataSettings, Progress, Query
from nlpaudit.data.corpus import builtin_folder, load_corpus
from nlpaudit.extraction.sources import Sources
from nlpaudit.model import libraries
from nlpaudit.model.inputs import fixed_sample, read_queries
from nlpaudit.tasks.sentence import Sentence
from nlpaudit.tasks.span_qa import SpanQa


@dataclass(frozen=True)
class Material:
    classifier: str
    reader: str
    student: str
    sentences: list[Query]
    questions: list[Query]
    nonsense: list[Query]
    device: torch.device
    scratch: Path


def gather(
    data: Path | None, at_random: bool, rows: int | None, device: torch.device, scratch: Path
) -> Material:
    """A GPU gets ten times the rows, or it would finish before it is warm."""
    scale = 10 if device.type == "cuda" else 1
    source = data / "wiki/wiki.train.tokens.gz" if data else "builtin"
    corpus = load_corpus(source, Progress()).corpus.split()[0]

    def made(task, count):
        return Sources(task, corpus).queries("wiki", count * scale)

    real = data / "sst2/dev.tsv" if data else builtin_folder() / "reviews.csv"
    sentences, questions = read_queries(DataSettings(real), None, Progress()), made(SpanQa(), 96)
    if data:
        squad = read_queries(DataSettings(data / "squad/dev-v1.1.json.gz"), None, Progress())
        questions = fixed_sample(squad, 96 * scale)
    models = _random(corpus, scratch) if at_random else (SENTENCE_VICTIM, QA_VICTIM, DISTILBERT)
    texts = sentences * scale, questions, made(Sentence(("a", "b")), 2000)
    return Material(*models, *(own[:rows] for own in texts), device, scratch)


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
