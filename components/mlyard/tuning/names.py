"""Give coordinates to the names that a parameter chooses from, so that names which share words lie close together.

A trial on `g5.xlarge` says something about `g5.2xlarge` and about `g6.xlarge`, and one on `fp16` about `bf16`.
"""

import collections
import math
import re
from collections.abc import Sequence

# Each group costs time in every suggestion, and long names such as command lines can form very many.
_MOST_GROUPS = 50


def axes(names: Sequence[str]) -> list[dict[str, float]]:
    """Return an axis for each name, and one for each group that shares a word. An axis lists the names not at 0."""
    groups = [*((name,) for name in names), *_sharing_a_word(names)]
    memberships = collections.Counter(name for group in groups for name in group)
    # Each name lies at a distance of 1 from the origin. Otherwise one of many words would seem to promise more.
    return [{name: 1 / math.sqrt(memberships[name]) for name in group} for group in groups]


def _sharing_a_word(names: Sequence[str]) -> list[tuple[str, ...]]:
    by_word = collections.defaultdict(list)
    for name in names:
        for word in _words(name):
            by_word[word].append(name)
    # A word that all of them have tells none apart, and two words that always come together count as one.
    groups = dict.fromkeys(tuple(group) for group in by_word.values() if 1 < len(group) < len(names))
    return sorted(groups, key=len, reverse=True)[:_MOST_GROUPS]


def _words(name: str) -> list[str]:
    """Split at punctuation, and again where letters meet digits: `g5.xlarge` has `g5`, `g`, `5` and `xlarge`."""
    whole = re.findall(r"[^\W_]+", name.lower())
    parts = re.findall(r"[^\W\d_]+|\d+", name.lower())
    return sorted({*whole, *parts})
