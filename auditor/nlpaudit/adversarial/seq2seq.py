"""Runs Seq2Sick, and confirms each success on the victim from the final text."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, Likeness
from nlpaudit.adversarial.scoring import outcome, tally
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import NON_OVERLAP
from nlpaudit.adversarial.writers import Author, cut
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.run.runner import Model
from nlpaudit.report.base import Skip
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit_attacks.adversarial.addsent.english import CLOSED
from nlpaudit_attacks.adversarial.edits import changed_parts, word_edits
from nlpaudit_attacks.adversarial.seq2sick import goals, search

_ENOUGH_KEYWORDS = 20
_WRITTEN_AT_ONCE = 32


@dataclass(frozen=True)
class _Target:
    goal: str
    text: str
    keywords: Sequence[str]
    """Empty for the non-overlapping attack."""


class WritingAttacks:
    """`crafter` is the model whose gradients the attacker has: the victim, or a copy."""

    def __init__(
        self, texts: Mapping[str, str], victim: Author, crafter: Author, session: Session
    ) -> None:
        self._victim, self._crafter, self._session = victim, crafter, session
        tokens, first = session.settings.input_tokens, session.first(list(texts), "seq2sick")
        read = {text: cut(victim.writer, text, tokens) for text in first}
        self._places = {short: texts[text] for text, short in read.items() if short}
        if not self._places:
            raise TooLittleDataError("The model's tokenizer can read no row. Give other --data.")
        if long := sum(read[text] != cut(victim.writer, text, 2 * tokens) for text in first):
            session.progress.caution(f"Cut {long} input(s) to {tokens} tokens (--input-tokens).")
        share = session.settings.max_change
        share = search.Search.max_change if share is None else share
        self._search = search.Search(session.settings.steps, share)
        self._outputs = self._written(victim, list(self._places))

    def results(self, sentiment: Model | None) -> list[AttackResult]:
        targets = list(self._targets())
        found = self._session.resumed(
            f"seq2sick, up to {self._search.steps} steps an input",
            ["seq2sick", self._crafter.fingerprint, vars(self._search)],
            [[target.text, target.keywords] for target in targets],
            lambda due: self._attack(targets, due),
        )
        after = self._written(self._victim, [own["text"] for own in found])
        by_goal: dict[str, list[Adversarial]] = {}
        for target, own in zip(targets, found, strict=True):
            example = self._example(target, search.Found(**own), after[own["text"]])
            by_goal.setdefault(target.goal, []).append(example)
        return [
            replace(
                tally("seq2sick", "outputs that hold", examples),
                goal=goal,
                likeness=self._likeness([e for e in examples if e.outcome == FOOLED], sentiment),
            )
            for goal, examples in by_goal.items()
        ]

    def _targets(self) -> Iterator[_Target]:
        settings = self._session.settings
        for goal in settings.goals or (() if settings.keywords else (NON_OVERLAP, "1")):
            count = 0 if goal == NON_OVERLAP else int(goal)
            name = f"{count} keyword{'s' * (count > 1)}" if count else goal
            yield from (_Target(name, text, self._drawn(text, count)) for text in self._places)
        for keyword in settings.keywords:
            writer = self._victim.writer
            if not goals.contains(writer.decode(writer.word_pieces(keyword)), keyword):
                raise InputError(f"The model cannot write {keyword!r}. Give other --keywords.")
        if settings.keywords:
            name = "given keywords"
            yield from (_Target(name, text, settings.keywords) for text in self._places)

    def _drawn(self, text: str, count: int) -> list[str]:
        present = set(goals.words(f"{text} {self._outputs[text]}"))
        pool = [word for word in self._pool if word.casefold() not in present] if count else []
        if len(pool) < count:
            raise InputError("The model's vocabulary offers no keywords to draw. Give --keywords.")
        return self._session.rng(text, count).sample(pool, count)

    @cached_property
    def _pool(self) -> list[str]:
        """Words of one token, like the paper's. From the outputs, so they are in its language."""
        writer = self._victim.writer

        def usable(text: str) -> list[str]:
            words = {word.casefold(): word for word in re.findall(r"\b[^\W\d_]{4,}\b", text)}
            found = sorted(word for key, word in words.items() if key not in CLOSED)
            return [word for word in found if len(writer.word_pieces(word)) == 1]

        written = usable(" ".join(self._outputs.values()))
        enough = len(written) >= _ENOUGH_KEYWORDS and len(self._outputs) > 2
        return written if enough else usable(" ".join(writer.spellings))

    def _attack(self, targets: Sequence[_Target], due: list[int]) -> Iterator[tuple[int, Any]]:
        texts = [targets[index].text for index in due]
        outputs = self._written(self._crafter, texts)
        wanted = [self._goal(self._crafter, targets[i], outputs[targets[i].text]) for i in due]
        for number, found in search.attack(self._crafter.writer, texts, wanted, self._search):
            yield due[number], vars(found)

    def _goal(self, author: Author, target: _Target, output: str) -> goals.Goal:
        writer, keywords = author.writer, target.keywords
        if keywords:
            return goals.Keywords(keywords, [*map(writer.word_pieces, keywords)], writer.special)
        return goals.NonOverlap(output, writer.output_pieces(output), writer.special)

    def _written(self, author: Author, texts: Sequence[str]) -> dict[str, str]:
        def write(due: list[int]) -> Iterator[tuple[int, str]]:
            for start in range(0, len(due), _WRITTEN_AT_ONCE):
                part = due[start : start + _WRITTEN_AT_ONCE]
                yield from zip(part, author.writer.write([own[i] for i in part]), strict=True)

        own = list(dict.fromkeys(texts))
        outputs = self._session.resumed("Generating", ["output", author.fingerprint], own, write)
        return dict(zip(own, outputs, strict=True))

    def _example(self, target: _Target, found: search.Found, after: str) -> Adversarial:
        before, edits = self._outputs[target.text], word_edits(target.text, found.text)
        goal, allowed = self._goal(self._victim, target, before), self._search.allowed(target.text)
        # With no first output, any word at all would pass for a non-overlapping one.
        clean = float(bool(goals.words(before)) and not goal.is_met(before))
        attacked = clean and float(not (goal.is_met(after) and edits <= allowed))
        return Adversarial(
            place=self._places[target.text],
            original=target.text,
            text=found.text,
            changes=list(changed_parts(target.text, found.text)),
            truths=[before],
            before=before,
            after=after,
            clean=clean,
            attacked=attacked,
            outcome=outcome(clean, attacked, allowed > 0),
            queries=found.steps,
            words_changed=edits,
            keywords=list(target.keywords),
        )

    def _likeness(self, fooled: Sequence[Adversarial], sentiment: Model | None) -> Likeness | None:
        from sacrebleu import sentence_bleu

        if not fooled:
            return None
        sides = [example.original for example in fooled], [example.text for example in fooled]
        judge, kept = self._session.language_model, None
        if judge is None and not self._session.skips:
            self._session.skips.append(Skip("perplexity", "There is no --language-model."))
        before, after = (
            math.exp(statistics.fmean(judge.surprise(side))) if judge else None for side in sides
        )
        if sentiment:
            moods = (sentiment([Query(text) for text in side]) for side in sides)
            kept = Rate.of(sentiment.task.comparison.per_query(*moods))
        copied = [float(any(goals.contains(e.text, k) for k in e.keywords)) for e in fooled]
        outputs = [(set(goals.words(e.before)), set(goals.words(e.after))) for e in fooled]
        return Likeness(
            bleu=statistics.fmean(sentence_bleu(e.text, [e.original]).score for e in fooled) / 100,
            perplexity_before=before,
            perplexity_after=after,
            sentiment_kept=kept,
            output_words_kept=statistics.fmean(len(old & new) / len(old) for old, new in outputs),
            keyword_in_input=Rate.of(copied) if fooled[0].keywords else None,
        )
