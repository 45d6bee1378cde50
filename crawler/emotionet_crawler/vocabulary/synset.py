"""One concept: a WordNet synset and its words."""

import re
from dataclasses import dataclass

_SEXUAL = {
    "sexual_desire.n.01",
    "sexual_pleasure.n.01",
    "sex.n.03",
    "electra_complex.n.01",
    "oedipus_complex.n.01",
    "sexual_activity.n.01",
    "pornography.n.01",
}


@dataclass(frozen=True)
class Concept:
    name: str
    gloss: str
    lemmas: list[str]
    parents: list[str]
    lineage: list[str]  # itself and everything above it
    cues: list[str]  # the words that usually mean it: its common lemmas and its adjectives

    @property
    def sexual(self) -> bool:
        return not _SEXUAL.isdisjoint(self.lineage)


def plain(word: str) -> str:
    """Spell a word or phrase in lower case, with one space between its parts."""
    return " ".join(re.findall(r"[^\W_]+", word)).lower()
