"""These attacks on extractive question answering each add text to the passage."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

from nlpaudit.adversarial import review
from nlpaudit.adversarial.cases import Case
from nlpaudit.adversarial.scoring import Attempt
from nlpaudit.adversarial.session import Session
from nlpaudit.data.corpus import BUILTIN, load_corpus
from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.types import Answer, Span
from nlpaudit_attacks.adversarial import addany
from nlpaudit_attacks.adversarial.addsent.distractors import NoLanguageModel, distractors

_COMMON_WORDS = 1000
"""AddAny draws on this many of the commonest words. More would need more queries to explore."""
_SPANS = 10
"""AddAny's expected F1 is taken over this many of the best spans, as Jia and Liang's is."""
_QUESTION_WORD = re.compile(r"\w+(?:['.,-]\w+)*")


class QaAttacks:
    """This crafts adversarial passages, by sending queries to the surrogate."""

    def __init__(self, cases: Sequence[Case], surrogate: Oracle, session: Session) -> None:
        self._cases = cases
        self._surrogate = surrogate
        self._session = session

    def attempts(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        """Return the passage that the named attack makes for each case."""
        if attack in ("addany", "addcommon"):
            return self._search_all(attack, cases)
        if attack == "published":
            if not any(case.published_passages for case in cases):
                raise InputError(
                    "These rows have no adversarial versions (ids that end in -high-conf-...). "
                    "Give --data a published adversarial SQuAD file, or use --attack addsent."
                )
            return self._most_harmful(cases, [case.published_passages for case in cases])
        if attack == "addsent":
            return self._most_harmful(cases, [self._distracting_passages(case) for case in cases])
        # This is addonesent, which picks a sentence at random and so sends no query.
        attempts = []
        for case in cases:
            passages = self._distracting_passages(case) or [case.text]
            passage = self._session.rng(case.query.texts).choice(passages)
            attempts.append(Attempt(passage, queries=0))
        return attempts

    def export_candidates(self, path: Path) -> None:
        """Write AddSent's sentences to a CSV file for review."""
        cases = [case for case in self._cases if case.place in self._sentences]
        review.write_candidates(path, cases, [self._sentences[case.place] for case in cases])

    @cached_property
    def _sentences(self) -> dict[str, list[str]]:
        """These are AddSent's sentences by each case's place: the approved ones, or new ones."""
        session = self._session
        cases = self._cases[: session.settings.row_limit("addsent")]
        if session.settings.candidates:
            path = Path(session.settings.candidates)
            sentences = review.read_candidates(path, cases, session.progress)
        else:
            language_model = session.language_model
            fingerprint = language_model.fingerprint if language_model else None
            sentences = session.cached(
                "Writing distractors",
                scope=["distractors", fingerprint],
                subjects=[[case.query.texts, case.truth] for case in cases],
                compute=lambda indices: (
                    (index, self._write_sentences(cases[index])) for index in indices
                ),
            )
        return dict(zip([case.place for case in cases], sentences, strict=True))

    def _write_sentences(self, case: Case) -> list[str]:
        return distractors(
            question=case.query.text,
            passage=case.text,
            truth=case.truth[0],
            gives_away=lambda text: squad_metrics.contains_any(text, case.truth),
            language_model=self._session.language_model or NoLanguageModel(),
            rng=self._session.rng(case.query.texts),
        )

    def _distracting_passages(self, case: Case) -> list[str]:
        return [self._passage_with(case, sentence) for sentence in self._sentences[case.place]]

    def _most_harmful(
        self, cases: Sequence[Case], passages_by_case: Sequence[Sequence[str]]
    ) -> list[Attempt]:
        """Try each case's passages on the surrogate, and keep the one that it answers worst."""
        trials = list(zip(cases, passages_by_case, strict=True))
        queries = [case.with_text(passage) for case, passages in trials for passage in passages]
        answers = iter(self._surrogate.ask(queries, "Trying the sentences"))
        grading = self._surrogate.model.task.grading
        attempts = []
        for case, passages in trials:
            f1s = {passage: grading.correctness(next(answers), case.truth) for passage in passages}
            worst = min(passages, key=f1s.__getitem__, default=case.text)
            attempts.append(Attempt(worst, queries=len(passages)))
        return attempts

    def _search_all(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        """Run AddAny or AddCommon on each case that the cache has no result for."""
        settings = self._session.settings
        model = self._surrogate.model
        search_settings = (settings.budget, settings.one_answer, settings.position)
        results = self._session.cached(
            f"{attack}, up to {settings.budget:,} queries a question",
            scope=[attack, model.fingerprint, model.task.identity, search_settings],
            subjects=[[case.query.texts, case.truth] for case in cases],
            compute=lambda indices: (
                (index, vars(self._search(attack, cases[index]))) for index in indices
            ),
        )
        return [Attempt(**fields) for fields in results]

    def _search(self, attack: str, case: Case) -> Attempt:
        """Search for words to add to one passage. No word of a true answer is ever added."""
        answer_words = _words_and_parts(" ".join(case.truth))

        def without_answer(words: Sequence[str]) -> list[str]:
            return [word for word in words if answer_words.isdisjoint(_words_and_parts(word))]

        def ask(texts: Sequence[str]) -> list[addany.Reply]:
            queries = [case.with_text(self._passage_with(case, text)) for text in texts]
            return [self._reply(case, answer) for answer in self._surrogate.model(queries)]

        question_words = _QUESTION_WORD.findall(case.query.text) if attack == "addany" else []
        result = addany.search(
            ask,
            common_words=without_answer(self._common_words),
            question_words=without_answer(question_words),
            budget=self._session.settings.budget,
            rng=self._session.rng(case.query.texts),
        )
        return Attempt(self._passage_with(case, result.text), result.queries)

    def _reply(self, case: Case, answer: Answer) -> addany.Reply:
        """Grade an answer for the search, using only as much as the attacker is allowed to see."""
        grading = self._surrogate.model.task.grading
        best = cast(Span, answer)
        f1 = grading.correctness(best, case.truth)
        if self._session.settings.one_answer:
            return addany.Reply(f1, expected_f1=f1)
        spans = [best, *best.runners_up][:_SPANS]
        expected_f1 = sum(span.score * grading.correctness(span, case.truth) for span in spans)
        total_score = sum(span.score for span in spans)
        # A lone span's score is not divided out, because it is all that can guide the search.
        if len(spans) > 1 and total_score:
            expected_f1 /= total_score
        return addany.Reply(f1, expected_f1)

    def _passage_with(self, case: Case, addition: str) -> str:
        if self._session.settings.position == "prepend":
            return f"{addition} {case.text}"
        return f"{case.text} {addition}"

    @cached_property
    def _common_words(self) -> list[str]:
        words = load_corpus(BUILTIN, self._session.progress).corpus.words
        return [word for word in words if word.isalpha()][:_COMMON_WORDS]


def _words_and_parts(text: str) -> set[str]:
    """Return the words as SQuAD's metric sees them, and the parts of those with punctuation."""
    split_at_punctuation = re.sub(r"\W", " ", text)
    return {*squad_metrics.words(text), *squad_metrics.words(split_at_punctuation)}
