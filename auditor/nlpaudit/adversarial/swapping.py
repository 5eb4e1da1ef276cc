"""This module runs wordswap and randomswap on a classifier.

Both swap the same number of words and choose from the same similar words, so their rates compare.
"""

from collections.abc import Sequence

from nlpaudit.adversarial.cases import Case
from nlpaudit.adversarial.scoring import Attempt
from nlpaudit.adversarial.session import Session
from nlpaudit.errors import InputError
from nlpaudit.model.load.architecture import refuse_other_heads
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.tokenizer import (
    from_pretrained,
    load_pretrained,
    load_reference,
    load_template,
)
from nlpaudit.model.load.weights import load_network
from nlpaudit.tasks.heads import kind_of
from nlpaudit.tasks.labels import from_config
from nlpaudit_attacks.adversarial.word_swap import Swapper

NEEDS_GRADIENTS = (
    "Word swaps need gradients, and this model has no PyTorch weights. Give --via a model that "
    "has, such as a copy from `audit scan --keep-copy`."
)
MAX_CHANGE = 0.15
"""This default is a judgement: swapping more words fools more, but also changes more meanings."""
_MOST_SWAPS = 20
"""This bounds the time that a long text takes, since each guided swap runs the network again."""


class SwapAttacks:
    """This crafts adversarial texts from the surrogate's embeddings and gradients."""

    def __init__(self, folder: ModelFolder | None, labels: Sequence[str], session: Session) -> None:
        """Load the surrogate from `folder`, and check that it has the victim's `labels`."""
        if not (folder and folder.weights):
            raise InputError(NEEDS_GRADIENTS)
        refuse_other_heads(folder)
        network = load_network(folder).to(session.device)
        self._labels = list(from_config(folder.config, network.config.num_labels, str(folder.path)))
        if hasattr(network, "qa_outputs"):
            raise InputError("--via is a question answering model. Give it a copy of the victim.")
        if sorted(self._labels) != sorted(labels):
            raise InputError(
                f"{folder.path} has other labels than {', '.join(labels)}. Give --via a copy of "
                "the victim, or correct id2label in its config.json."
            )
        pretrained = load_pretrained(folder, session.progress)
        reference = load_reference(folder)
        template = load_template(folder, reference)
        self._tokenizer = from_pretrained(
            pretrained, folder, reference=reference, template=template
        )
        self._fingerprint = folder.fingerprint
        self._session = session
        words = [self._tokenizer.word(token) for token in range(self._tokenizer.size)]
        self._swapper = Swapper(network, words)

    def attempts(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        """Return the text that the named attack makes for each case.

        A row that the victim already gets wrong is left alone, as a swap could only put it right.
        """
        correct = [case for case in cases if kind_of(case.answer).text(case.answer) == case.truth]
        results = self._session.cached(
            attack,
            scope=[attack, self._fingerprint, self._session.settings.max_change],
            subjects=[[case.query.texts, case.truth] for case in correct],
            compute=lambda indices: (
                (index, vars(self._swap(attack, correct[index]))) for index in indices
            ),
        )
        attempt_by_query = {
            case.query: Attempt(**fields) for case, fields in zip(correct, results, strict=True)
        }
        return [attempt_by_query.get(case.query, Attempt(case.text, queries=0)) for case in cases]

    def _swap(self, attack: str, case: Case) -> Attempt:
        row, char_ranges = self._tokenizer.whole_words(case.query)
        positions = [index for index in char_ranges if self._swapper.options(row.ids[index])]
        count = min(len(positions), self._allowed_swaps(case.text))
        if attack == "wordswap":
            label = self._labels.index(case.truth)
            swaps, passes = self._swapper.guided(row, positions, count, label)
        else:
            rng = self._session.rng(case.query.texts)
            swaps = self._swapper.at_random(row, positions, count, rng)
            passes = 0

        text = case.text
        # Going from the end keeps the earlier ranges valid.
        for position in sorted(swaps, reverse=True):
            start, end = char_ranges[position]
            word = self._swapper.words[swaps[position]]
            if text[start].isupper():
                word = word[0].upper() + word[1:]
            text = text[:start] + word + text[end:]
        return Attempt(text, queries=passes)

    def _allowed_swaps(self, text: str) -> int:
        """Return how many words may be swapped. Even the shortest text gets one swap."""
        share = self._session.settings.max_change
        if share is None:
            share = MAX_CHANGE
        return min(_MOST_SWAPS, max(1, int(share * len(text.split()))))
