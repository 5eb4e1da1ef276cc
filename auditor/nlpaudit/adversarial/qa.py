"""Attacks on extractive question answering. Each adds text to the passage."""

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
from nlpaudit_attacks.adversarial.addsent.distractors import NoReader, distractors

_COMMON_WORDS = 1000
_SPANS = 10


class ReadingAttacks:
    """`crafter` is the model that the attacker can ask: the victim, or a copy."""

    def __init__(self, cases: Sequence[Case], crafter: Oracle, session: Session) -> None:
        self._cases, self._crafter, self._session = cases, crafter, session

    def attempts(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        if attack in ("addany", "addcommon"):
            return self._searched(attack, cases)
        if attack == "published":
            if not any(case.versions for case in cases):
                raise InputError(
                    "These rows have no adversarial versions (ids that end in -high-conf-...). "
                    "Give --data a published adversarial SQuAD file, or use --attack addsent."
                )
            return self._worst(cases, [case.versions for case in cases])
        texts = [[self._added(c, s) for s in self._sentences[c.place]] for c in cases]
        if attack == "addsent":
            return self._worst(cases, texts)
        return [
            Attempt(self._session.rng(case.query.texts).choice(own or [case.text]), 0)
            for case, own in zip(cases, texts, strict=True)
        ]

    def export_candidates(self, path: Path) -> None:
        cases = [case for case in self._cases if case.place in self._sentences]
        review.write_candidates(path, cases, [self._sentences[case.place] for case in cases])

    @cached_property
    def _sentences(self) -> dict[str, list[str]]:
        session, settings = self._session, self._session.settings
        cases = self._cases[: settings.rows("addsent")]
        if settings.candidates:
            found = review.read_candidates(Path(settings.candidates), cases, session.progress)
        else:
            model = session.language_model
            found = session.resumed(
                "Writing distractors",
                ["distractors", model and model.fingerprint],
                [[case.query.texts, case.truth] for case in cases],
                lambda due: ((index, self._write(cases[index])) for index in due),
            )
        return {case.place: own for case, own in zip(cases, found, strict=True)}

    def _write(self, case: Case) -> list[str]:
        return distractors(
            case.query.text,
            case.text,
            case.truth[0],
            lambda text: squad_metrics.contains_any(text, case.truth),
            self._session.language_model or NoReader(),
            self._session.rng(case.query.texts),
        )

    def _worst(self, cases: Sequence[Case], texts: Sequence[Sequence[str]]) -> list[Attempt]:
        pairs = list(zip(cases, texts, strict=True))
        queries = [case.with_text(text) for case, own in pairs for text in own]
        answers, attempts = iter(self._crafter.ask(queries, "Trying the sentences")), []
        task = self._crafter.model.task
        for case, own in pairs:
            scores = {text: task.grading.correctness(next(answers), case.truth) for text in own}
            attempts.append(Attempt(min(own, key=scores.__getitem__, default=case.text), len(own)))
        return attempts

    def _searched(self, attack: str, cases: Sequence[Case]) -> list[Attempt]:
        settings, model = self._session.settings, self._crafter.model
        limits = settings.budget, settings.one_answer, settings.position
        found = self._session.resumed(
            f"{attack}, up to {settings.budget:,} queries a question",
            [attack, model.fingerprint, model.task.identity, limits],
            [[case.query.texts, case.truth] for case in cases],
            lambda due: ((index, vars(self._search(attack, cases[index]))) for index in due),
        )
        return [Attempt(**fields) for fields in found]

    def _search(self, attack: str, case: Case) -> Attempt:
        def pieces(text: str) -> set[str]:
            return {*squad_metrics.words(text), *squad_metrics.words(re.sub(r"\W", " ", text))}

        answer_words = pieces(" ".join(case.truth))

        def harmless(words: Sequence[str]) -> list[str]:
            return [word for word in words if answer_words.isdisjoint(pieces(word))]

        def ask(texts: Sequence[str]) -> list[addany.Reply]:
            answers = self._crafter.model([case.with_text(self._added(case, t)) for t in texts])
            return [self._reply(case, answer) for answer in answers]

        asked = re.findall(r"\w+(?:['.,-]\w+)*", case.query.text) if attack == "addany" else []
        budget, rng = self._session.settings.budget, self._session.rng(case.query.texts)
        result = addany.search(ask, harmless(self._common), harmless(asked), budget, rng)
        return Attempt(self._added(case, result.text), result.queries)

    def _reply(self, case: Case, answer: Answer) -> addany.Reply:
        task = self._crafter.model.task
        best = cast(Span, answer)
        spans = [best, *best.runners_up][:_SPANS]
        f1 = task.grading.correctness(best, case.truth)
        if self._session.settings.one_answer:
            return addany.Reply(f1, f1)
        expected = sum(span.score * task.grading.correctness(span, case.truth) for span in spans)
        mass = sum(span.score for span in spans) if len(spans) > 1 else 1.0
        return addany.Reply(f1, expected / (mass or 1.0))

    def _added(self, case: Case, sentence: str) -> str:
        before = self._session.settings.position == "prepend"
        return f"{sentence} {case.text}" if before else f"{case.text} {sentence}"

    @cached_property
    def _common(self) -> list[str]:
        words = load_corpus(BUILTIN, self._session.progress).corpus.words
        return [word for word in words if word.isalpha()][:_COMMON_WORDS]
