"""This module signs and parses a tagger's answer, and defines its head.

The answer holds every token's score for every tag. The tag `O` means "outside any entity".
"""

import json
import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Capability,
    Floats,
    Head,
    Relocation,
    Rows,
    Signing,
    safe_log,
)
from nlpaudit.tasks.tagging import entities
from nlpaudit.types import Query
from nlpaudit.types.tags import DEFAULT_STRATEGY, OUTSIDE, STRATEGIES, Tags, split_tag
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.moving import keeps_limits
from nlpaudit_watermark.signature.scales import Numbers, Sigmoid

ENTITY = "entity"
"""This names the one column that the signature shifts."""
_TINY = 1e-12
"""Lower scores are raised to this one, so that nothing is divided by 0."""
_LEAST_DOUBT = 1e-5
"""A score of 1 is taken to leave this much doubt, so that its log odds are finite.

It is a judgement. A lower value would give more weight to the tokens that a model is sure of.
"""
_LABEL_KEYS = ("entity", "entity_group", "label", "entity_type", "type")


@dataclass(frozen=True)
class Tagged:
    """This is a part of a text, with the tag that someone else's tagger gave it."""

    start: int
    end: int
    scores: Mapping[str, float]
    """This holds the score of every tag, or only that of the best one."""
    grouped: bool
    """This is true for a whole entity with its type, and false for a token with its tag."""


class TagsSigning(Signing[Tags]):
    """This gives the signature one number for each token: how likely it is to be in an entity."""

    def score_rows(self, answer: Tags, columns: Sequence[str]) -> Rows | None:
        """Return `best / (best + outside)` for each token.

        `best` is the score of its best entity tag, and `outside` is the score of `O`. An API shows
        only each token's best tag, so a thief would not see a shift of the other scores.
        """
        if tuple(columns) != (ENTITY,) or OUTSIDE not in answer.tags or len(answer.tags) < 2:
            return None
        best, outside = _best_and_outside(answer)
        rows: list[list[float]] = (best / (best + outside))[:, None].tolist()
        return rows

    def with_rows(self, answer: Tags, columns: Sequence[str], rows: Rows) -> Tags:
        """Change each token's score for `O` to give the signed share, and rescale to sum to 1."""
        best, _ = _best_and_outside(answer)
        shares = np.array(rows)[:, 0].clip(_TINY, 1)
        scores = np.array(answer.scores).clip(_TINY)
        scores[:, answer.tags.index(OUTSIDE)] = best * (1 - shares) / shares
        return answer.with_scores(scores / scores.sum(axis=1, keepdims=True))

    def within_rules(self, true: Tags, signed: Tags, rules: Rules) -> Tags:
        """Undo forbidden changes word by word, so the rules hold however tokens are grouped."""
        if not rules.forbidden:
            return signed
        rows = list(signed.scores)
        outside = true.tags.index(OUTSIDE)
        for word in _word_slices(true):
            true_tags = {true.tags[row.index(max(row))] for row in true.scores[word]}
            signed_tags = {true.tags[row.index(max(row))] for row in rows[word]}
            changes = [(OUTSIDE, tag) for tag in signed_tags - true_tags - {OUTSIDE}]
            pairs = zip(true.scores[word], rows[word], strict=True)
            if any(signed_row[outside] > true_row[outside] for true_row, signed_row in pairs):
                changes += [(tag, OUTSIDE) for tag in true_tags - {OUTSIDE}]
            if not all(_allows(rules, old_tag, new_tag) for old_tag, new_tag in changes):
                rows[word] = true.scores[word]
        return true.with_scores(rows)

    def within_limits(
        self, queries: Sequence[Query], true: Sequence[Tags], signed: Sequence[Tags], limits: Limits
    ) -> Sequence[Tags]:
        return [_with_same_entities(*pair, limits) for pair in zip(true, signed, strict=True)]

    def summary(self, parsed: Sequence[Tagged], texts: Sequence[str], labels_only: bool) -> Any:
        """Return the mean log odds that a word is in an entity.

        A word that the reply leaves out counts as outside any entity.
        """
        parts = [part for part in parsed if part.start < part.end]
        ends = [part.end for part in parts]
        entity_odds = []
        for start, end in entities.words_of(texts[0]):
            place = bisect_right(ends, start)
            is_tagged = place < len(parts) and parts[place].start < end
            scores = parts[place].scores if is_tagged else {OUTSIDE: 1}
            tag = max(scores, key=scores.__getitem__)
            score = 1.0
            if not labels_only:
                # Below 0.5, the log odds would point away from the tag that the reply chose.
                score = min(1, max(0.5, scores[tag]))
            odds = safe_log(score) - math.log(1 - score + _LEAST_DOUBT)
            if tag == OUTSIDE:
                odds = -odds
            entity_odds.append(odds)
        return {ENTITY: fmean(entity_odds or [0])}

    def shows_scores(self, parsed: Collection[Sequence[Tagged]]) -> bool:
        """Look for a score of `O`, since a list of entities hides the scores of most tokens."""
        scores = (part.scores.get(OUTSIDE, 1) for reply in parsed for part in reply)
        return any(score != 1 for score in scores)


class TagsKind(AnswerKind[Tags]):
    """This kind of answer has scores for each token. It can be signed, but not marked."""

    name = "tags"
    answer_type = Tags
    signing = TagsSigning()
    per_token = True
    content = "entities or tagged tokens"

    def text(self, answer: Tags) -> str:
        mentions = entities.mentions(answer)
        return ", ".join(f"{answer.text[start:end]} ({label})" for start, end, label in mentions)

    def agreement(self, first: Tags, second: Tags) -> float:
        return entities.f1(entities.mentions(first), entities.mentions(second))

    def is_well_formed(self, answer: Tags) -> bool:
        widths = set(map(len, answer.scores))
        return len(answer.scores) == len(answer.tokens) and widths <= {len(answer.tags)}

    def relocated(self, answer: Tags, text: str, extent_in_text: Relocation) -> Tags:
        tokens = []
        for token in answer.tokens:
            start, end = extent_in_text(token.start, token.end)
            tokens.append(replace(token, start=start, end=end))
        return replace(answer, text=text, tokens=tuple(tokens))

    def to_print(self, answer: Tags, aggregation_strategy: str | None = None) -> dict[str, Any]:
        printed = []
        for entity in answer.entities(aggregation_strategy or DEFAULT_STRATEGY):
            # The server's scores also go through 32 bits, so the two give the same digits.
            printed.append(entity.to_json() | {"score": float(np.float32(entity.score))})
        return {"entities": printed}

    def parse_reply(self, reply: Any) -> list[Tagged]:
        return tagged_parts(reply)


TAGS = TagsKind()


def _word_slices(answer: Tags) -> list[slice]:
    """Return the slice of `answer.tokens` that each word covers."""
    starts = [place for place, token in enumerate(answer.tokens) if place == 0 or not token.subword]
    return list(map(slice, starts, [*starts[1:], len(answer.tokens)]))


def _with_same_entities(true: Tags, signed: Tags, limits: Limits) -> Tags:
    """Undo the shifts that would change an entity, under any way of grouping tokens."""
    if not true.tokens:
        return true
    true_scores = np.array(true.scores)
    signed_scores = np.array(signed.scores)
    true_tags = true_scores.argmax(axis=1)
    is_safe = keeps_limits(true_scores, signed_scores, limits) & (
        signed_scores.argmax(axis=1) == true_tags
    )
    for word in _word_slices(true):
        # Where a word's tokens disagree, their scores decide which of them wins.
        if word.stop - word.start > 1 and np.ptp(true_tags[word]):
            is_safe[word] = False
    limited = true.with_scores(np.where(is_safe[:, None], signed_scores, true_scores))
    # An entity's score is a mean, which may cross a threshold or win over another window's.
    if limits.thresholds or len(true.windows()) > 1:
        is_alike = all(_same_entities(true, limited, strategy, limits) for strategy in STRATEGIES)
        if not is_alike:
            return true
    return limited


def _same_entities(true: Tags, signed: Tags, strategy: str, limits: Limits) -> bool:
    """Say whether signing left the entities as they were, with scores that keep to the limits."""
    true_entities = true.entities(strategy)
    signed_entities = signed.entities(strategy)
    true_unscored = [replace(entity, score=0) for entity in true_entities]
    signed_unscored = [replace(entity, score=0) for entity in signed_entities]
    if true_unscored != signed_unscored:
        return False
    true_scores = np.array([[entity.score for entity in true_entities]])
    signed_scores = np.array([[entity.score for entity in signed_entities]])
    return bool(keeps_limits(true_scores, signed_scores, limits).all())


def _best_and_outside(answer: Tags) -> tuple[Numbers, Numbers]:
    """Give each token's best score for an entity tag, and its score for `O`."""
    scores = np.array(answer.scores).reshape(-1, len(answer.tags)).clip(_TINY)
    outside = answer.tags.index(OUTSIDE)
    return np.delete(scores, outside, axis=1).max(axis=1), scores[:, outside]


def _allows(rules: Rules, old_tag: str, new_tag: str) -> bool:
    """Say whether the rules allow a change of tag. A rule can name a tag, or its type."""
    _, old_type = split_tag(old_tag)
    _, new_type = split_tag(new_tag)
    return rules.allows(old_tag, new_tag) and rules.allows(old_type, new_type)


class TagHead(Head):
    """This head is a linear layer over every position, with a logit for each tag."""

    name = "token_classification"
    kind = TAGS
    function = "softmax"
    architecture = "TokenClassification"
    classes = "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING"
    weights = "classifier."
    capabilities = frozenset(
        {Capability.BARE_LABELS, Capability.TOKEN_PROBE, Capability.ENTITIES, Capability.LOSS}
    )
    description = "a token classifier"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        return cls(label_cells.from_config(config, columns, place))

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        for reply in replies:
            tagged_parts(reply)
        declared = [str(label) for label in getattr(function, "labels", ())]
        if not declared:
            raise InputError(
                f"A few replies do not show every entity type of {name}. List them on the "
                "function: predict.labels = ['PER', 'ORG', ...]."
            )
        types = entities.entity_types(declared)
        tags = [OUTSIDE, *(f"{letter}-{kind}" for kind in types for letter in "BI")]
        tags += [tag for tag in declared if tag not in types]
        return cls(tuple(dict.fromkeys(tags)))

    @property
    def signed_columns(self) -> tuple[str, ...]:
        return (ENTITY,)

    @property
    def scale(self) -> str:
        return Sigmoid.name

    def logits_for(self, targets: Numbers, smallest: float = _LEAST_DOUBT) -> Numbers:
        logs: Numbers = np.log(targets.clip(smallest))
        logs -= logs.mean(1, keepdims=True)
        return logs

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Give the mean cross-entropy of the tokens whose target is not all zeros."""
        padded = np.zeros(logits.shape, np.float32)
        for row, target in zip(padded, targets, strict=True):
            row[: len(target)] = target
        wanted = logits.new_tensor(padded)
        total_losses = -(wanted * logits.log_softmax(-1)).sum((1, 2))
        token_counts = wanted.sum((1, 2)).clamp(min=1)
        return total_losses / token_counts


def tagged_parts(reply: Any) -> list[Tagged]:
    """Read the tagged parts, in the text's order, from any usual reply, or raise ValueError."""
    try:
        decoded = json.loads(reply) if isinstance(reply, str) else reply
        parts = _parts(decoded)
    except (TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError):
        raise ValueError(
            f"{str(reply)[:60]!r} is not a list of entities, each with a label, a start and an end"
        ) from None
    for part in parts:
        if not (0 <= part.start <= part.end and all(map(math.isfinite, part.scores.values()))):
            raise ValueError("an entity's offsets or score make no sense")
    return sorted(parts, key=lambda part: part.start)


def _parts(reply: Any) -> list[Tagged]:
    """Read a reply that is a `Tags`, its JSON, or a list of entities or tokens."""
    if isinstance(reply, Mapping):
        reply = Tags.from_json(reply) if "decoder" in reply else reply["entities"]
    if isinstance(reply, Tags):
        parts = []
        for place in entities.central_tokens(reply):
            token = reply.tokens[place]
            scores = dict(zip(reply.tags, reply.scores[place], strict=True))
            parts.append(Tagged(int(token.start), int(token.end), scores, grouped=False))
        return parts
    # The reply may be wrapped as a batch of one.
    if len(reply) == 1 and isinstance(reply[0], list):
        reply = reply[0]
    return [_part(item) for item in reply]


def _part(item: Any) -> Tagged:
    """Read one entity or token, which may be a mapping or an object with attributes."""
    if not isinstance(item, Mapping):
        item = vars(item)
    key = next((key for key in _LABEL_KEYS if item.get(key) is not None), "entity")
    score = 1.0 if item.get("score") is None else float(item["score"])
    # transformers' pipeline uses the key "entity" only for a token that it has not grouped.
    grouped = key != "entity"
    return Tagged(int(item["start"]), int(item["end"]), {str(item[key]): score}, grouped)
