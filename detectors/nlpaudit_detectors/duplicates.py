"""Groups near-duplicates, so that no query is tested or calibrated on after its twin was learnt."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_RUN = 3
_LIKENESS = 0.5
_BOILERPLATE_SHARE, _BOILERPLATE_COUNT = 0.02, 30
# Scripts without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")


def group_alike(texts: Sequence[str]) -> list[list[int]]:
    """Indices, in groups. A text joins a longer one that has half of its three-word runs.

    Only a group's longest text attracts others, so groups do not chain into one. Runs that very
    many texts share are a template, and do not count.
    """
    runs = [_runs(text) for text in texts]
    uses = Counter(run for own in runs for run in own)
    common = max(_BOILERPLATE_COUNT, _BOILERPLATE_SHARE * len(texts))
    leaders_with: dict[tuple[str, ...], list[int]] = defaultdict(list)
    groups: dict[int, list[int]] = {}
    for index in sorted(range(len(texts)), key=lambda index: -len(runs[index])):
        telling = [run for run in runs[index] if uses[run] <= common] or list(runs[index])
        shared = Counter(leader for run in telling for leader in leaders_with.get(run, ())[:50])
        leader, count = max(shared.items(), key=lambda item: (item[1], -item[0]), default=(0, 0))
        if count >= _LIKENESS * len(telling):
            groups[leader].append(index)
        else:
            groups[index] = [index]
            for run in telling:
                leaders_with[run].append(index)
    return sorted(sorted(group) for group in groups.values())


def _runs(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold()) or [text]
    return {tuple(words[i : i + _RUN]) for i in range(max(1, len(words) - _RUN + 1))}
