"""Finds keywords in captions, as whole words."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.vocabulary.synset import plain

_MOST_IN_A_PATTERN = 2000  # more would overflow the automaton that makes RE2 quick


class Matcher:
    """`keywords` maps words or phrases, spelt as `plain` does, to their concepts."""

    def __init__(self, keywords: Mapping[str, list[str]]) -> None:
        self._keywords = keywords
        self._by_first_word = defaultdict(list)
        for keyword in keywords:
            self._by_first_word[keyword.partition(" ")[0]].append(keyword)

    def candidates(self, captions: pa.Array) -> pa.Array:
        """Mark the captions that may match. This spares Python the great majority, which cannot."""
        lower, words = pc.utf8_lower(captions), sorted(self._by_first_word)
        marks = pa.repeat(False, len(captions))
        for start in range(0, len(words), _MOST_IN_A_PATTERN):
            pattern = f"(?:^|[^a-z0-9])(?:{'|'.join(words[start : start + _MOST_IN_A_PATTERN])})(?:$|[^a-z0-9])"
            marks = pc.or_(marks, pc.match_substring_regex(lower, pattern).fill_null(False))
        return marks

    def matches(self, caption: str | None) -> list[tuple[str, str]]:
        """Return the (keyword, concept) pairs of a caption."""
        words = plain(caption or "")
        starts = sorted(self._by_first_word.keys() & words.split())
        found = (
            keyword for start in starts for keyword in self._by_first_word[start] if f" {keyword} " in f" {words} "
        )
        return [(keyword, concept) for keyword in found for concept in self._keywords[keyword]]
