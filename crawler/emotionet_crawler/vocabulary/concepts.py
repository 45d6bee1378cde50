"""Concepts: WordNet synsets. Those under `feeling.n.01` are shipped; any other needs WordNet installed."""

import difflib
import json
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from emotionet_crawler.vocabulary.synset import Concept, plain
from emotionet_schemas.errors import UserError

ROOT = "feeling.n.01"
TABLE = Path(__file__).with_name("feelings.jsonl")


@cache
def feelings() -> dict[str, Concept]:
    """Return the shipped concepts by name."""
    rows = map(json.loads, TABLE.read_text(encoding="utf-8").splitlines())
    return {row["name"]: Concept(**row) for row in rows}


def concepts_of(keyword: str) -> list[str]:
    """Return the feelings that a word stands for: those named after it, else its synonyms, else its nouns."""
    word = plain(keyword)
    senses = _senses().get(word, [])
    senses = [concept for concept in senses if not concept.sexual] or senses
    named = [concept for concept in senses if word in (plain(concept.name), plain(concept.lemmas[0]))]
    return [concept.name for concept in named or [concept for concept in senses if word in concept.cues] or senses]


@cache
def _senses() -> dict[str, list[Concept]]:
    senses: dict[str, list[Concept]] = {}
    for concept in feelings().values():
        for word in {plain(word) for word in (concept.name, *concept.lemmas, *concept.cues)}:
            senses.setdefault(word, []).append(concept)
    return senses


def resolve(word: str) -> list[str]:
    """Return the synsets that a user means by a word or a synset's name."""
    if found := concepts_of(word):
        return found
    from emotionet_crawler.vocabulary import wordnet

    if found := wordnet.senses(word.strip().lower()):
        return found[:1]
    close = difflib.get_close_matches(plain(word), [known for known in _senses() if not known[-1].isdigit()], 3, 0.7)
    hints = [f"did you mean {' or '.join(close)}?" if close else "`emotionet concepts` lists the feelings."]
    if wordnet.installed() is None:
        hints.append("A word that is not a feeling needs WordNet 3.0 (wordnet-base, or its folder in WNSEARCHDIR).")
    raise UserError(f"{word!r} is not a known concept: {' '.join(hints)}")


def under(name: str) -> list[Concept]:
    """Return a synset and all its hyponyms."""
    if name in feelings():
        return [concept for concept in feelings().values() if name in concept.lineage]
    from emotionet_crawler.vocabulary import wordnet

    return wordnet.under(name)


def expand(words: Iterable[str], sexual: bool = False) -> list[Concept]:
    """Return the concepts to crawl for these words. A sexual one is left out unless it was asked for."""
    chosen: dict[str, Concept] = {}
    for root in (name for word in words for name in resolve(word)):
        family = under(root)
        asked = sexual or all(concept.sexual for concept in family)
        chosen |= {concept.name: concept for concept in family if asked or not concept.sexual}
    return [chosen[name] for name in sorted(chosen)]


def keywords(words: Sequence[str], sexual: bool, for_captions: bool) -> dict[str, list[str]]:
    """Return the keywords to look for, each with its concepts.

    A search uses every lemma, as in the paper. Captions are matched on cues only, or "thing" and "state" would
    pass for feelings.
    """
    pairs = {
        (plain(word) if for_captions else word.lower(), concept.name)
        for concept in expand(words, sexual)
        for word in (concept.cues if for_captions else concept.lemmas)
    }
    pairs |= {(plain(word), name) for word in words if word.count(".") < 2 for name in resolve(word)}
    return {keyword: [name for _, name in group] for keyword, group in groupby(sorted(pairs), lambda pair: pair[0])}


def concept_rows(concepts: Iterable[Concept] | None = None) -> list[dict[str, Any]]:
    """Return rows for the `concepts` table: of all the feelings by default."""
    return [
        {"concept": c.name, "gloss": c.gloss, "lemmas": c.lemmas, "parents": c.parents, "lineage": c.lineage}
        for c in (feelings().values() if concepts is None else concepts)
    ]
