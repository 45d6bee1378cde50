"""The datasheet of an export: what it holds, how that was chosen and labelled, and under which licences."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.analysis.export.destination import DATASHEET, write_checksums
from emotionet_jobs.terminal.formats import printable
from emotionet_schemas.facs import au_column, au_name
from emotionet_schemas.tables import FILE_URL

_LONGEST_TEXT = 2000


@dataclass
class Tally:
    """Counts of the rows as they are written, so that the datasheet tells of the files and not of the lake."""

    aus: list[int]
    category: str | None
    values: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    seen: Counter[int] = field(default_factory=Counter)  # the faces in which each AU could be coded
    faces: int = 0
    local: int = 0

    def add(self, faces: pa.Table) -> None:
        names = {"split", "emotion", "licence", "reviewed", self.category or "emotion"}
        for name, column in ({name: faces[name] for name in names} | {"aus": pc.list_flatten(faces["aus"])}).items():
            self.values[name].update({pair["values"]: pair["counts"] for pair in column.value_counts().to_pylist()})
        self.seen.update({au: pc.count(faces[f"{au_column(au)}_prob"]).as_py() for au in self.aus})
        self.faces += faces.num_rows
        self.local += pc.sum(pc.match_substring_regex(faces["url"], FILE_URL)).as_py() or 0

    def counts(self) -> dict[str, Any]:
        return {
            "faces": self.faces,
            "reviewed": self.values["reviewed"][True],
            "from_local_files": self.local,
            "splits": {name: self.values["split"][name] for name in ("train", "test")},
            "emotions": ranked(self.values["emotion"]),
            "categories": ranked(self.values[self.category]) if self.category else [],
            "aus": [{"au": au, "present": self.values["aus"][au], "seen": self.seen[au]} for au in +self.seen],
        }


def ranked(counts: Counter[Any]) -> list[dict[str, Any]]:
    """Return counts with the largest first. They are a list, since a value may be null."""
    pairs = sorted(counts.items(), key=lambda pair: (-pair[1], str(pair[0])))
    return [{"value": value, "count": count} for value, count in pairs]


def write_datasheet(folder: Path, **facts: Any) -> None:
    """Finish a folder with its checksums, and with these facts for people and for programs."""
    made = {"emotionet": version("emotionet"), "made": datetime.now(UTC).strftime("%Y-%m-%d")}
    facts = made | facts | {"sha256": write_checksums(folder)}
    (folder / "datasheet.json").write_text(json.dumps(facts, indent=2) + "\n", encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": _quoted, "commas": "{:,}".format, "au_name": au_name}
    text = environment.get_template("datasheet.md.jinja").render(facts)
    (folder / DATASHEET).write_text(text, encoding="utf-8", errors="backslashreplace")


def _quoted(value: object) -> str:
    """Return the web's or a user's text as a span of code, in which Markdown obeys nothing."""
    text = printable(" ".join(str(value).split()))
    text = f"{text[:_LONGEST_TEXT]}…" if len(text) > _LONGEST_TEXT else text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
