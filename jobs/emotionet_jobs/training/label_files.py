"""Reads a table of labels, with a row for each image."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from emotionet_crawler.sources.tabular import Cells, read_rows
from emotionet_jobs.terminal import progress
from emotionet_jobs.training import notation
from emotionet_jobs.training.labels import Sample, au_columns, level_of, number, parse_level
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import PARTS
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED

_NAMED = ("image", "subject", "database", "split", "photo", "tag", "hidden", "looks", "facs")
_FACS_NAMES = ("facs code", "facs codes", "facs_code", "facs_codes")
_ONE = UNGRADED + 1  # a bare 1, until the other rows tell whether it is intensity A or presence
_TELLING_ONES = 20  # a database with fewer may only happen to show nothing above A
_NEVER_GRADED = (43, 45)  # closed eyes and blinks are 0 or 1 even in databases of intensities
_PHOTO: dict[int | None, bool | None] = {1: True, UNGRADED: True, ABSENT: False, UNCODED: None}


def read_table(path: Path, images: Path | None = None, database: str = "", least_intensity: int = 1) -> list[Sample]:
    """Read a table with the column image, and au01... or facs. `database` is for the rows that name none."""
    rows = read_rows(path, lambda cells: "image" in map(str.lower, cells), "a header with a column named image")
    header, columns = _header(next(rows)[1], path)
    folder, read = (images or path.parent).absolute(), []
    for line, cells in rows:
        if "image" in (names := _names(cells)) and ("facs" in names or au_columns(names, path)):  # the next sheet
            header, columns = _header(cells, path)
            continue
        cells += [""] * (len(header) - len(cells))
        # In an export, which names its model, 1 is always intensity A.
        parse = parse_level if "model_id" in header else _level
        levels = {au: parse(cells[at], path, line) for au, at in columns.items()}
        named = {name: cells[at] for at, name in enumerate(header) if name and at not in columns.values()}
        try:
            if any(cells[len(header) :]):
                raise ValueError("more cells than the header has; quote any text that holds the separator")
            sample = _sample(named, levels, folder, database or path.stem)
            read.append((sample, notation.facs_code(named.get("facs", ""))))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return _with_ones_settled(list(with_codes(read)), path, least_intensity)


def _names(cells: Cells) -> list[str]:
    return ["facs" if name in _FACS_NAMES else name for name in map(str.lower, cells)]


def _header(cells: Cells, path: Path) -> tuple[list[str], dict[int, int]]:
    """Return the names of the columns, and where each AU is."""
    header = _names(cells)
    if not (columns := au_columns(header, path)) and "facs" not in header:
        raise UserError(f"{path} has no column of AUs: name them like au12, or give codes like 6B+12C under facs")
    if repeated := [name for name in _NAMED if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]}")
    return header, columns


def _level(cell: str, path: Path, line: int) -> int:
    level = parse_level(cell, path, line)
    return _ONE if level == 1 and number(cell.strip("' ")) == 1 else level


def _sample(named: dict[str, str], levels: dict[int, int], folder: Path, database: str) -> Sample:
    if not named["image"] or "\0" in named["image"]:
        raise ValueError("the column image holds no file name")
    if (photo := level_of(named.get("photo", ""))) not in _PHOTO:
        raise ValueError(f"photo must be 1, 0 or empty, not {named['photo'][:40]!r}")
    words = defaultdict(str, {name: unicodedata.normalize("NFKC", cell).lower() for name, cell in named.items()})
    image = str(folder / named["image"].replace("\\", "/"))
    return Sample(
        image,
        words["subject"] or image,
        words["database"] or database,
        levels,
        split=words["split"].rstrip("."),
        photo=_PHOTO[photo],
        tag=words["tag"],
        hidden=notation.hidden_parts(named["hidden"]) if "hidden" in named else None,
        looks=notation.look(named.get("looks", "")),
        columns={name: words[name] for name in named if name not in _NAMED},
    )


def with_codes(read: list[tuple[Sample, dict[int, int] | None]]) -> Iterator[Sample]:
    """Add each sample's FACS code. An AU that it leaves out is absent, if it could be seen and its database uses it."""
    used: dict[str, set[int]] = defaultdict(set)
    for sample, code in read:
        used[sample.database].update(code or ())
    for sample, code in read:
        levels, hidden = dict(sample.levels), sample.hidden
        if code is not None:
            if unseen := {part for number in code for part in notation.UNSEEN.get(number, ())}:
                hidden = tuple(part for part in PARTS if part in unseen.union(hidden or ()))
            visible = used[sample.database].difference(*(PARTS[part] for part in hidden or ()))
            levels = dict.fromkeys(sorted(visible), ABSENT) | levels
            levels |= {au: level for au, level in code.items() if sample.levels.get(au, UNCODED) in (UNCODED, _ONE)}
        levels = {au: level for au, level in levels.items() if level != UNCODED and au not in notation.UNSEEN}
        # In a row with no label at all, an empty `hidden` is one more cell that was not filled in.
        yield sample._replace(levels=levels, hidden=hidden if levels or sample.looks else hidden or None)


def _with_ones_settled(samples: list[Sample], path: Path, least_intensity: int) -> list[Sample]:
    """Nothing but 0 and 1, in a column or in a whole database, means presence and not intensity A."""
    counts = Counter((sample.database, au, level) for sample in samples for au, level in sample.levels.items())
    graded = {(database, au) for database, au, level in counts if ABSENT < level < UNGRADED}
    graded_aus, graded_databases = {au for _, au in graded}, {database for database, _ in graded}
    ones = {(database, au): count for (database, au, level), count in counts.items() if level == _ONE}
    meanings, traces = {}, set()
    for database, au in ones:
        if (
            database not in graded_databases
            and sum(n for key, n in ones.items() if key[0] == database) >= _TELLING_ONES
        ):
            meanings[database, au] = UNGRADED
        elif au in graded_aus:
            meanings[database, au] = 1
        elif least_intensity > 1 and database in graded_databases and au not in _NEVER_GRADED:
            meanings[database, au] = 1
            traces.add(au)
        else:
            meanings[database, au] = UNGRADED
    if traces:
        progress.say(
            f"{path}: nothing is above 1 for AU {', '.join(map(str, sorted(traces)))}, which --least-intensity "
            "reads as absent; if those 1s mean present, write yes in their place"
        )
    return [
        sample._replace(
            levels={au: meanings[sample.database, au] if n == _ONE else n for au, n in sample.levels.items()}
        )
        for sample in samples
    ]
