"""Reads concepts from an installed WordNet 3.0 with nltk."""

import io
import os
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader, WordNetError

from emotionet_crawler.vocabulary.synset import Concept, plain
from emotionet_schemas.errors import UserError

_DEBIAN = "/usr/share/wordnet"
_LEXICOGRAPHER_FILES = 45
_COMMON = 2  # a word's first senses, which a caption may be taken to mean
# WordNet ties these to a feeling, which a caption hardly ever means.
_EVERYDAY = {"close", "expected", "penitentiary", "quiet", "secure", "together", "wanted"}

# The usual words for someone who has a feeling, where WordNet ties them to another sense or to none.
_ADJECTIVES = {
    "agitation.n.03": "agitated",
    "amusement.n.01": "amused",
    "annoyance.n.02": "annoyed",
    "anxiety.n.02": "anxious stressed",
    "apprehension.n.01": "apprehensive",
    "boredom.n.01": "bored",
    "captivation.n.02": "fascinated",
    "cheerfulness.n.02": "cheerful",
    "confusion.n.03": "confused",
    "contempt.n.01": "disdainful scornful",
    "depression.n.04": "depressed",
    "despair.n.02": "despairing desperate",
    "discouragement.n.01": "discouraged",
    "dissatisfaction.n.01": "dissatisfied",
    "distress.n.01": "distressed upset",
    "downheartedness.n.01": "dejected",
    "easiness.n.01": "relaxed",
    "embarrassment.n.01": "embarrassed",
    "envy.n.01": "envious",
    "fear.n.01": "frightened",
    "gloom.n.02": "gloomy",
    "grief.n.01": "grieving heartbroken",
    "guilt.n.02": "guilty",
    "hate.n.01": "hateful",
    "indignation.n.01": "indignant",
    "jealousy.n.01": "jealous",
    "misery.n.02": "miserable",
    "moroseness.n.01": "sullen",
    "panic.n.01": "panicked",
    "pride.n.01": "proud",
    "relief.n.01": "relieved",
    "resentment.n.01": "resentful",
    "satisfaction.n.01": "satisfied",
    "shame.n.01": "ashamed",
    "sorrow.n.02": "regretful",
    "surprise.n.01": "startled",
}
_OPPOSITES = {"diffident", "insensitive", "unafraid", "unalarming", "unhappy"}  # an attribute has both its poles


class _PlainFolder(WordNetCorpusReader):  # type: ignore[misc]
    """Princeton's own files, as Debian installs them."""

    def open(self, file: str) -> Any:
        if file == "lexnames":  # Debian leaves it out, and no concept needs the names
            return io.StringIO("".join(f"{number} file{number} 0\n" for number in range(_LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        """Only other languages need the map, which nltk makes from its own download."""


@cache
def installed() -> Any:
    """Return the WordNet in $WNSEARCHDIR, Debian's or nltk's download, or None."""
    folder = Path(os.environ.get("WNSEARCHDIR", _DEBIAN)).resolve()
    if (folder / "data.noun").is_file():
        nltk.data.path.append(str(folder))  # nltk reads nothing outside these folders
        with warnings.catch_warnings(action="ignore"):  # that other languages are missing
            reader = _PlainFolder(str(folder), None)
    else:
        reader = nltk.corpus.wordnet
    try:
        version = reader.get_version()
    except LookupError:
        return None
    if version != "3.0":  # other releases number the senses otherwise
        raise UserError(f"the installed WordNet is {version}, and concepts are named by 3.0")
    return reader


def senses(word: str) -> list[str]:
    """Return the synset of this name, or the word's senses as a noun and then as a verb, the commonest first."""
    wordnet = installed()
    if wordnet is None:
        return []
    try:
        found = [wordnet.synset(word)] if word.count(".") >= 2 else wordnet.synsets(word.replace(" ", "_"))
    except (WordNetError, ValueError, IndexError):
        return []
    return [synset.name() for synset in found if synset.pos() in "nv"]


@cache
def under(root: str) -> list[Concept]:
    """Return a synset and all its hyponyms."""
    top = installed().synset(root)
    return [_concept(synset) for synset in sorted({top, *_closure(top, "hyponyms")})]


def _closure(synset: Any, relation: str) -> set[Any]:
    with warnings.catch_warnings(action="ignore"):  # a few verbs form cycles
        return set(synset.closure(lambda other: getattr(other, relation)()))


def _concept(synset: Any) -> Concept:
    wordnet = installed()
    common = [name for name in synset.lemma_names() if synset in wordnet.synsets(name, synset.pos())[:_COMMON]]
    return Concept(
        name=synset.name(),
        gloss=synset.definition(),
        lemmas=[name.replace("_", " ") for name in synset.lemma_names()],
        parents=sorted(parent.name() for parent in synset.hypernyms()),
        lineage=sorted(above.name() for above in {synset, *_closure(synset, "hypernyms")}),
        cues=sorted({plain(word) for word in (*common, *_adjectives(synset))} - _EVERYDAY),
    )


def _adjectives(synset: Any) -> Iterator[str]:
    """Yield "angry" for anger and "surprised" for surprise, but not "blue" for gloom: that is mostly a colour."""
    wordnet = installed()
    related = [form for lemma in synset.lemmas() for form in lemma.derivationally_related_forms()]
    poles = [attribute.lemmas()[0] for attribute in synset.attributes()]
    yield from _ADJECTIVES.get(synset.name(), "").split()
    for form in (*related, *(pole for pole in poles if pole.name() not in _OPPOSITES)):
        word, sense = form.name(), form.synset()
        # WordNet counts how often each sense occurred in a tagged corpus.
        usual = 3 * form.count() >= max(lemma.count() for lemma in wordnet.lemmas(word))
        first = sense == wordnet.synsets(word, sense.pos().replace("s", "a"))[0]
        if not (first or (usual and form.count())):
            continue
        if sense.pos() in "as":
            yield word
        elif sense.pos() == "v":
            yield from (past for past in (f"{word}d", f"{word}ed", f"{word[:-1]}ied") if wordnet.lemmas(past, "a"))
