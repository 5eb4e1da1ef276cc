"""Attacks on a classifier. Both swap the same number of words, from the same near words."""

from collections.abc import Sequence

from nlpaudit.adversarial.cases import Case
from nlpaudit.adversarial.scoring import Attempt
from nlpaudit.adversarial.session import Session
from nlpaudit.errors import InputError
from nlpaudit.model.load.architecture import refuse_other_heads
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.tokenizer import from_pretrained, load_pretrained, load_reference
from nlpaudit.model.load.weights import load_network
from nlpaudit.tasks.heads import kind_of
from nlpaudit.tasks.labels import from_config
from nlpaudit_attacks.adversarial.word_swap import Swapper

MAX_CHANGE = 0.15
_MOST_SWAPS = 20


class SwapAttacks:
    def __init__(self, folder: ModelFolder | None, labels: Sequence[str], session: Session) -> None:
        """`folder` is the model whose gradients the attacker has, and `labels` the victim's."""
        if not (folder and folder.weights):
            raise InputError(
                "Word swaps need gradients, and this model has no PyTorch weights. Give --via a "
                "model that has, such as a copy from `audit scan --keep-copy`."
            )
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
        loaded = load_pretrained(folder, session.progress)
        self._tokenizer = from_pretrained(loaded, folder, reference=load_reference(folder))
        self._fingerprint, self._session = folder.fingerprint, session
        words = [self._tokenizer.word(token) for token in range(self._tokenizer.size)]
        self._swapper = Swapper(network, words)

    def attempts(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        """A row that is already wrong is left alone: a swap could only put it right."""
        right = [c for c in cases if kind_of(c.answer).text(c.answer) == c.truth]
        found = self._session.resumed(
            attack,
            [attack, self._fingerprint, self._session.settings.max_change],
            [[case.query.texts, case.truth] for case in right],
            lambda due: ((index, vars(self._swap(attack, right[index]))) for index in due),
        )
        made = {case.query: Attempt(**fields) for case, fields in zip(right, found, strict=True)}
        return [made.get(case.query, Attempt(case.text, 0)) for case in cases]

    def _swap(self, attack: str, case: Case) -> Attempt:
        row, places = self._tokenizer.whole_words(case.query)
        positions = [p for p in places if self._swapper.options(row.ids[p])]
        share = self._session.settings.max_change
        allowed = max(1, int((MAX_CHANGE if share is None else share) * len(case.text.split())))
        count = min(len(positions), allowed, _MOST_SWAPS)
        if attack == "wordswap":
            label = self._labels.index(case.truth)
            swaps, passes = self._swapper.guided(row, positions, count, label)
        else:
            rng = self._session.rng(case.query.texts)
            swaps, passes = self._swapper.at_random(row, positions, count, rng), 0
        text = case.text
        for position in sorted(swaps, reverse=True):
            (start, end), word = places[position], self._swapper.words[swaps[position]]
            word = word[0].upper() + word[1:] if text[start].isupper() else word
            text = text[:start] + word + text[end:]
        return Attempt(text, passes)
