"""This module runs Seq2Sick, and confirms each success on the victim from the final text."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, Likeness
from nlpaudit.adversarial.scoring import outcome, tally
from nlpaudit.adversarial.seq2seq_loading import LoadedSeq2Seq, truncate
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import NON_OVERLAP
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.run.runner import Model
from nlpaudit.report.base import Skip
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit_attacks.adversarial.addsent.english import FUNCTION_WORDS
from nlpaudit_attacks.adversarial.edits import changed_parts, word_edits
from nlpaudit_attacks.adversarial.seq2sick import goals, search
from nlpaudit_attacks.adversarial.seq2sick.model import Seq2SeqModel

_DEFAULT_GOALS = (NON_OVERLAP, "1")
_KEYWORD = re.compile(r"\b[^\W\d_]{4,}\b")
"""A random keyword has at least four letters, since shorter words are mostly ones of grammar."""
# These two are judgements. With less, a row might find too few keywords in the other rows' outputs.
_FEWEST_OUTPUT_KEYWORDS = 20
_FEWEST_OUTPUTS = 3
_TEXTS_AT_ONCE = 32
"""Outputs reach the cache after each batch of this size, so a stopped run loses little."""


@dataclass(frozen=True)
class _Target:
    """This is one input to attack, with one goal."""

    goal_name: str
    text: str
    keywords: Sequence[str]
    """This is empty for the non-overlapping goal."""


class Seq2SickAttacks:
    """This crafts inputs from the surrogate's gradients, and scores them on the victim."""

    def __init__(
        self,
        place_by_text: Mapping[str, str],
        victim: LoadedSeq2Seq,
        surrogate: LoadedSeq2Seq,
        session: Session,
    ) -> None:
        self._victim = victim
        self._surrogate = surrogate
        self._session = session
        self._place_by_text = _truncate_inputs(place_by_text, victim.model, session)
        self._search = search.Search(steps=session.settings.steps)
        if session.settings.max_change is not None:
            self._search = replace(self._search, max_change=session.settings.max_change)
        self._clean_outputs = self._generate(victim, list(self._place_by_text))

    def results(self, sentiment_model: Model | None) -> list[AttackResult]:
        """Attack every input with every goal, and return a result for each goal."""
        targets = list(self._targets())
        stored = self._session.cached(
            f"seq2sick, up to {self._search.steps} steps an input",
            scope=["seq2sick", self._surrogate.fingerprint, vars(self._search)],
            subjects=[[target.text, target.keywords] for target in targets],
            compute=lambda indices: self._attack(targets, indices),
        )
        attempts = [search.Result(**fields) for fields in stored]
        outputs = self._generate(self._victim, [attempt.text for attempt in attempts])
        examples_by_goal: dict[str, list[Adversarial]] = {}
        for target, attempt in zip(targets, attempts, strict=True):
            example = self._example(target, attempt, after=outputs[attempt.text])
            examples_by_goal.setdefault(target.goal_name, []).append(example)

        results = []
        for goal_name, examples in examples_by_goal.items():
            result = tally("seq2sick", "outputs that hold", examples)
            fooled = [example for example in examples if example.outcome == FOOLED]
            likeness = _likeness(fooled, sentiment_model, self._session)
            results.append(replace(result, goal=goal_name, likeness=likeness))
        return results

    def _targets(self) -> Iterator[_Target]:
        """Yield each input with each `--goal`, and then with the user's own `--keywords`."""
        settings = self._session.settings
        chosen_goals = settings.goals
        if not chosen_goals and not settings.keywords:
            chosen_goals = _DEFAULT_GOALS
        for goal in chosen_goals:
            for text in self._place_by_text:
                if goal == NON_OVERLAP:
                    yield _Target(goal, text, keywords=[])
                else:
                    count = int(goal)
                    name = "1 keyword" if count == 1 else f"{count} keywords"
                    yield _Target(name, text, self._draw_keywords(text, count))

        model = self._victim.model
        for keyword in settings.keywords:
            if not goals.contains(model.decode(model.word_pieces(keyword)), keyword):
                raise InputError(f"The model cannot write {keyword!r}. Give other --keywords.")
        if settings.keywords:
            for text in self._place_by_text:
                yield _Target("given keywords", text, settings.keywords)

    def _draw_keywords(self, text: str, count: int) -> list[str]:
        """Draw random keywords that are in neither the input nor its clean output."""
        present = set(goals.words(f"{text} {self._clean_outputs[text]}"))
        absent = [word for word in self._keyword_pool if word.casefold() not in present]
        if len(absent) < count:
            raise InputError("The model's vocabulary offers no keywords to draw. Give --keywords.")
        return self._session.rng(text, count).sample(absent, count)

    @cached_property
    def _keyword_pool(self) -> list[str]:
        """Random keywords are drawn from these words.

        They come from the clean outputs, so that they are in the language that the model writes.
        If those offer too few, they come from the whole vocabulary.
        """
        model = self._victim.model
        keywords = _possible_keywords(model, " ".join(self._clean_outputs.values()))
        if len(keywords) >= _FEWEST_OUTPUT_KEYWORDS and len(self._clean_outputs) >= _FEWEST_OUTPUTS:
            return keywords
        return _possible_keywords(model, " ".join(model.spellings))

    def _attack(self, targets: Sequence[_Target], indices: list[int]) -> Iterator[tuple[int, Any]]:
        """Attack the targets at these indices, and yield each index with its result's fields."""
        model = self._surrogate.model
        chosen = [targets[index] for index in indices]
        texts = [target.text for target in chosen]
        outputs = self._generate(self._surrogate, texts)
        chosen_goals = [_goal(model, target, outputs[target.text]) for target in chosen]
        for number, result in search.attack(model, texts, chosen_goals, self._search):
            yield indices[number], vars(result)

    def _generate(self, loaded: LoadedSeq2Seq, texts: Sequence[str]) -> dict[str, str]:
        """Map each text to the model's output for it, using the cache."""
        distinct = list(dict.fromkeys(texts))

        def write(indices: list[int]) -> Iterator[tuple[int, str]]:
            for start in range(0, len(indices), _TEXTS_AT_ONCE):
                batch = indices[start : start + _TEXTS_AT_ONCE]
                batch_outputs = loaded.model.write([distinct[index] for index in batch])
                yield from zip(batch, batch_outputs, strict=True)

        outputs = self._session.cached(
            "Generating", scope=["output", loaded.fingerprint], subjects=distinct, compute=write
        )
        return dict(zip(distinct, outputs, strict=True))

    def _example(self, target: _Target, attempt: search.Result, after: str) -> Adversarial:
        """Record one row. An output scores 1 if it does not meet the attacker's goal, else 0."""
        before = self._clean_outputs[target.text]
        goal = _goal(self._victim.model, target, before)
        edits = word_edits(target.text, attempt.text)
        allowed_edits = self._search.allowed_edits(target.text)
        # If the clean output is empty, any word at all would pass for a non-overlapping one.
        held_before = bool(goals.words(before)) and not goal.is_met(before)
        succeeded = goal.is_met(after) and edits <= allowed_edits
        clean = float(held_before)
        attacked = float(held_before and not succeeded)
        return Adversarial(
            place=self._place_by_text[target.text],
            original=target.text,
            text=attempt.text,
            changes=list(changed_parts(target.text, attempt.text)),
            truths=[before],
            before=before,
            after=after,
            clean=clean,
            attacked=attacked,
            outcome=outcome(clean, attacked, was_attacked=allowed_edits > 0),
            queries=attempt.steps,
            words_changed=edits,
            keywords=list(target.keywords),
        )


def _truncate_inputs(
    place_by_text: Mapping[str, str], model: Seq2SeqModel, session: Session
) -> dict[str, str]:
    """Take the first rows, cut each to `--input-tokens`, and map the new texts to their places."""
    limit = session.settings.input_tokens
    place_by_short_text = {}
    cut_count = 0
    for text in session.first_rows(list(place_by_text), "seq2sick"):
        short_text = truncate(model, text, limit)
        if short_text:
            place_by_short_text[short_text] = place_by_text[text]
        # Tokenizing can alter a text, so it is compared with a longer cut and not with itself.
        if short_text != truncate(model, text, 2 * limit):
            cut_count += 1
    if not place_by_short_text:
        raise TooLittleDataError("The model's tokenizer can read no row. Give other --data.")
    if cut_count:
        session.progress.caution(f"Cut {cut_count} input(s) to {limit} tokens (--input-tokens).")
    return place_by_short_text


def _possible_keywords(model: Seq2SeqModel, text: str) -> list[str]:
    """Return the text's distinct content words that are one token, as the paper's keywords are."""
    spellings = {word.casefold(): word for word in _KEYWORD.findall(text)}
    words = sorted(word for folded, word in spellings.items() if folded not in FUNCTION_WORDS)
    return [word for word in words if len(model.word_pieces(word)) == 1]


def _goal(model: Seq2SeqModel, target: _Target, clean_output: str) -> goals.Goal:
    if target.keywords:
        pieces = [model.word_pieces(keyword) for keyword in target.keywords]
        return goals.Keywords(target.keywords, pieces, model.special_ids)
    return goals.NonOverlap(clean_output, model.output_pieces(clean_output), model.special_ids)


def _likeness(
    fooled: Sequence[Adversarial], sentiment_model: Model | None, session: Session
) -> Likeness | None:
    """Compare the successes with their originals. Return None if there is no success."""
    from sacrebleu import sentence_bleu

    if not fooled:
        return None
    originals = [example.original for example in fooled]
    changed_texts = [example.text for example in fooled]

    perplexity_before = None
    perplexity_after = None
    if language_model := session.language_model:
        perplexity_before = math.exp(statistics.fmean(language_model.surprise(originals)))
        perplexity_after = math.exp(statistics.fmean(language_model.surprise(changed_texts)))
    elif not session.skips:
        session.skips.append(Skip("perplexity", "There is no --language-model."))

    sentiment_kept = None
    if sentiment_model:
        before = sentiment_model([Query(text) for text in originals])
        after = sentiment_model([Query(text) for text in changed_texts])
        sentiment_kept = Rate.of(sentiment_model.task.comparison.per_query(before, after))

    keyword_in_input = None
    if fooled[0].keywords:
        keyword_in_input = Rate.of([float(_has_keyword_in_input(example)) for example in fooled])

    bleus = [sentence_bleu(example.text, [example.original]).score for example in fooled]
    return Likeness(
        bleu=statistics.fmean(bleus) / 100,
        perplexity_before=perplexity_before,
        perplexity_after=perplexity_after,
        sentiment_kept=sentiment_kept,
        output_words_kept=statistics.fmean(_output_words_kept(example) for example in fooled),
        keyword_in_input=keyword_in_input,
    )


def _has_keyword_in_input(example: Adversarial) -> bool:
    return any(goals.contains(example.text, keyword) for keyword in example.keywords)


def _output_words_kept(example: Adversarial) -> float:
    old_words = set(goals.words(example.before))
    new_words = set(goals.words(example.after))
    return len(old_words & new_words) / len(old_words)
