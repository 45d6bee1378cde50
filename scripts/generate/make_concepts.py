"""Writes the shipped table of feelings again, from an installed WordNet 3.0."""

import json
import sys
from dataclasses import asdict

from emotionet_crawler.vocabulary import concepts, wordnet

if wordnet.installed() is None:
    sys.exit("WordNet is not installed: on Debian, install wordnet-base")
lines = [json.dumps(asdict(concept)) + "\n" for concept in wordnet.under(concepts.ROOT)]
concepts.TABLE.write_text("".join(lines), encoding="utf-8")
print(f"wrote {len(lines)} concepts to {concepts.TABLE}")
