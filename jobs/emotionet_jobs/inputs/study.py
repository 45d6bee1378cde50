"""A study's own table, which gives each file its participant, condition, licence, author and baseline."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from emotionet_crawler.sources.tabular import Cells, read_marked_rows
from emotionet_jobs.inputs.walking import Folder, files_named, files_of, resolved
from emotionet_jobs.terminal import progress
from emotionet_schemas.errors import UserError
from emotionet_udf.video.baseline import Baseline, names_a_photo

Facts = dict[str, str | None]

NAMES = ("study.csv", "study.tsv", "study.xlsx")
MAX_ROWS, MAX_CELL = 1_000_000, 1000
_HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "video", "photo", "image"),
    "participant": ("participant", "participantid", "subject", "subjectid"),
    "condition": ("condition",),
    "licence": ("licence", "license"),
    "author": ("author",),
    "baseline": ("baseline",),
}
FACTS = tuple(_HEADINGS)[1:]


def is_study(path: Path) -> bool:
    return path.name.lower() in NAMES


def read_study(inputs: Sequence[Path], named: Path | None = None) -> dict[Path, Facts]:
    """Return the `FACTS` of each input file that a study lists, by its resolved path.

    The study is the table that is `named`, or else each of `NAMES` that lies within an input folder or beside an
    input file. Of two that list a file, the nearer holds. A baseline that is a photo comes as its resolved path.
    """
    inputs = [resolved(path) for path in inputs]
    facts: dict[Path, Facts] = {}
    for table, own in ({named.resolve(): inputs} if named else _tables(inputs)).items():
        files = _Files(table.parent, (file for path in own for file in files_of(path) if not is_study(file)))
        facts |= _read(table, files, whole=any(path.is_dir() for path in own))
    return facts


def _tables(inputs: list[Path]) -> dict[Path, list[Path]]:
    """Return the tables from the outermost in, each with the inputs that it may describe."""
    beside, found = defaultdict[Path, list[Path]](list), defaultdict[Path, list[Path]](list)
    for path in inputs:
        if path.is_dir():
            for table in files_named(path, NAMES):
                found[table].append(table.parent)
        else:
            beside[path.parent].append(path)
    for folder, files in beside.items():
        for table in filter(is_study, map(folder.joinpath, Folder(folder).listing().files)):
            found[table] += files
    tables = sorted(found, key=lambda table: (len(table.parts), table))
    for one, other in itertools.pairwise(tables):
        if one.parent == other.parent:
            raise UserError(f"{one.parent} holds both {one.name} and {other.name}: name one with --study")
    return {table: found[table] for table in tables}


class _Files:
    """Finds files by the names that people type: in any case, and with or without the folders and the suffix."""

    def __init__(self, folder: Path, files: Iterable[Path]) -> None:
        self._folder = folder
        self._by_path, self._by_name = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
        for file in dict.fromkeys(files):
            for form in {file, file.with_suffix("")}:
                self._by_path[_folded(str(form))].append(file)
                self._by_name[_folded(form.name)].append(file)

    def path(self, text: str) -> Path:
        return type(self._folder)(os.path.normpath(self._folder / os.fsdecode(text.replace("\\", "/").encode())))

    def find(self, text: str, where: str) -> list[Path]:
        path = self.path(text)
        found = self._by_path.get(_folded(str(path))) or self._by_path.get(_folded(str(resolved(path))))
        if found:
            return [path] if path in found else found
        tail = "/" + _folded(text.replace("\\", "/"))
        named = self._by_name.get(_folded(path.name), [])
        found = [file for file in named if any(_folded(str(f)).endswith(tail) for f in (file, file.with_suffix("")))]
        if len({file.parent for file in found}) > 1:
            raise UserError(f"{where}: {text!r} could be {found[0]} or {found[-1]}; give its folder too")
        return found


def _read(table: Path, files: _Files, whole: bool) -> dict[Path, Facts]:
    facts: dict[Path, Facts] = {}
    unmatched = []
    for line, row in _rows(table):
        where, name = f"{table}, line {line}", row.pop("file") or ""
        if not (found := files.find(name, where) if name else []):
            unmatched.append(f"line {line}, {name!r}")
        elif (baseline := row["baseline"]) and names_a_photo(baseline):
            photos = [photo for photo in files.find(baseline, where) or [files.path(baseline)] if photo.is_file()]
            if len(photos) != 1:
                raise UserError(f"{where}: the baseline {baseline!r} is not one photo, seconds such as 0-5, or 'track'")
            row["baseline"] = str(resolved(photos[0]))
        elif baseline:
            try:
                Baseline.parse(baseline)
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
        for file in found:
            if facts.setdefault(file, row) != row:
                raise UserError(f"{where}: {name!r} has an earlier row that says otherwise")
    if unmatched and whole:
        if not facts:
            raise UserError(f"no row of {table} names one of the files; the first is {unmatched[0]}")
        progress.say(f"{table}: no such file for {len(unmatched):,} of its rows; the first is {unmatched[0]}")
    return facts


def _rows(table: Path) -> Iterator[tuple[int, Facts]]:
    columns: dict[str, int] = {}
    wanted = f"a header with the column 'file' and any of {', '.join(FACTS)}"
    rows = read_marked_rows(table, lambda cells: bool(_columns(cells)), wanted)
    for count, (line, cells, is_first) in enumerate(rows):
        # Values such as "video" and "baseline" are headings too, but their row has a file's name where files are.
        if (header := _columns(cells)) and (is_first or columns["file"] in header.values()):
            columns, width = header, len(cells)
            if unused := [cell for at, cell in enumerate(cells) if cell and at not in columns.values() and not count]:
                progress.say(f"{table}: these columns are not kept: {', '.join(unused)}")
        elif count > MAX_ROWS:
            raise UserError(f"{table} is over the limit of {MAX_ROWS:,} rows")
        elif any(cells[width:]):
            raise UserError(f"{table}, line {line}: more cells than the header has; quote any that holds the separator")
        else:
            row = {name: _plain(cells[at]) or None for name, at in columns.items() if at < len(cells)}
            if any(len(value or "") > MAX_CELL for value in row.values()):
                raise UserError(f"{table}, line {line}: a cell is over the limit of {MAX_CELL:,} characters")
            yield line, dict.fromkeys(_HEADINGS) | row


def _columns(cells: Cells) -> dict[str, int]:
    """Return where each known column is, if this is a header."""
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    found = {name: words.index(w) for name, forms in _HEADINGS.items() for w in reversed(forms) if w in words}
    return found if "file" in found and len(found) > 1 else {}


def _folded(text: str) -> str:
    """Return the form in which names are compared, whatever the locale."""
    spelt = text.encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFC", _plain(spelt)).casefold()


def _plain(text: str) -> str:
    """Make every kind of space one plain space, so that values that look alike are equal."""
    return " ".join(text.replace("\0", " ").split())
