"""Old names. Use the methods of `kind_of(answer)`."""

from nlpaudit.tasks.kinds import kind_of
from nlpaudit.tasks.kinds.base import Preference
from nlpaudit.types import Answer, Query
from nlpaudit_watermark.rules import Rules


def tell(query: Query, answer: Answer, wrong: str, rules: Rules) -> Answer | None:
    return kind_of(answer).tell(query, answer, wrong, rules)


def decoy(query: Query, answer: Answer, preference: Preference, rules: Rules) -> Answer:
    return kind_of(answer).decoy(query, answer, preference, rules)  # type: ignore[no-any-return]
