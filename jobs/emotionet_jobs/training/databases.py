"""Readers for the FACS databases, laid out as they are distributed."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from emotionet_crawler.sources.tabular import Cells, Rows, read_lines, read_rows
from emotionet_jobs.training import notation
from emotionet_jobs.training.label_files import read_table, with_codes
from emotionet_jobs.training.labels import Sample, au_columns, level_of, number, parse_level, presence
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, LAST_AU
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED

_TABLES = ("labels.csv", "labels.xlsx")
_RAF_AU = "RAFAU_label.txt"
_PAIN_AUS = (4, 6, 7, 9, 10, 12, 20, 25, 26, 43)
_OCCLUDED = 99  # BP4D's column for a face that cannot be seen
_EMOTIONET_COLUMNS = {au: au + 1 for au in range(1, 61)}


def read_labels(paths: Sequence[Path], images: Path | None = None, least_intensity: int = 1) -> list[Sample]:
    """Read label files and databases' folders. An intensity below `least_intensity` counts as absent."""
    sources = list(dict.fromkeys(map(_source, paths)))
    tables = [source for source in sources if source.is_file() and not _own_format(source)]
    homes: dict[str, Path] = {}
    samples: list[Sample] = []
    for source in sources:
        before = len(samples)
        if source in tables:
            read: Iterable[Sample] = read_table(source, images, _database_name(source, tables), least_intensity)
        else:
            read = _read(source, images)
        for sample in read:
            levels = {au: ABSENT if n < least_intensity else n for au, n in sample.levels.items() if n != UNCODED}
            # Every lab has a subject 1. Tables share people only if they share a folder or name one database.
            apart = source in tables and len(tables) > 1 and sample.subject != sample.path
            home = homes.setdefault(sample.database, source.parent) if apart else None
            subject = f"{home}/{sample.subject}" if home else sample.subject
            samples.append(sample._replace(levels=levels, subject=subject))
        if len(samples) == before:
            raise UserError(f"{source} holds no labelled image")
    return samples


def _source(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"there is no file or folder {path}")
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow a link away from the images)
    return next((path / name for name in (*_TABLES, _RAF_AU) if (path / name).is_file()), path)


def _database_name(table: Path, tables: Sequence[Path]) -> str:
    """Return the file's name, with as many of its folders as tell it from the others."""
    return "/".join(_telling_end(table.with_suffix("").parts, [other.with_suffix("").parts for other in tables]))


def _telling_end(parts: tuple[str, ...], among: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the shortest end of a path that no other has."""
    shared = max((_common_end(parts, other) for other in among if other != parts), default=0)
    return parts[-shared - 1 :]


def _common_end(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _own_format(file: Path) -> bool:
    return file.name.lower().startswith(("datafile_", "emotionet_facs", _RAF_AU.lower()))


def _read(path: Path, images: Path | None) -> Iterable[Sample]:
    root = (images or (path if path.is_dir() else path.parent)).absolute()
    if not path.is_dir():
        return _raf_au(path, root) if path.name.lower() == _RAF_AU.lower() else _emotionet([path], root)
    readers: dict[str, Callable[[Path, Path], Iterable[Sample]]] = {
        "ActionUnit_Labels": _disfa,
        "Labels": _disfa_plus,
        "FACS": _ck_plus,
        "Frame_Labels/FACS": _shoulder_pain,
        "AUCoding": _bp4d,
    }
    for folder, reader in readers.items():
        if (path / folder).is_dir():
            return reader(path / folder, root)
    if lists := _files(path, "dataFile_*.txt") + _files(path, "*/dataFile_*.txt") + _files(path, "EmotioNet_FACS*"):
        return _emotionet(lists, root)
    known = ", ".join([*_TABLES, *readers, _RAF_AU, "dataFile_*.txt", "EmotioNet_FACS*"])
    raise UserError(f"{path} holds none of: {known}")


def _disfa(labels: Path, root: Path) -> Iterator[Sample]:
    for folder in _files(labels, "SN*/"):
        videos = _files(root, f"*/*Video{folder.name}[_.]*") or [root / f"LeftVideo{folder.name}_comp.avi"]
        video = str(min(videos, key=lambda video: video.name))  # the left camera, if both are there
        frames: dict[int, dict[int, int]] = defaultdict(dict)
        for au, file in _by_au(_files(folder, "*_au*.txt")):
            for line, cells in _pairs(file):
                if not (cells[0].isdecimal() and len(cells[0]) < 10) or au in frames[int(cells[0])]:
                    raise UserError(f"{file}, line {line}: {cells[0][:40]!r} is not the number of a further frame")
                frames[int(cells[0])][au] = parse_level(cells[1], file, line)
        first = 0 if 0 in frames else 1
        for frame in sorted(frames):
            yield Sample(video, f"disfa/{folder.name}", "disfa", frames[frame], frame - first)


def _disfa_plus(labels: Path, root: Path) -> Iterator[Sample]:
    # Each subject is an archive, which some programs unpack into a further folder of the same name.
    for trial in dict.fromkeys(file.parent for file in _files(labels, "SN*/*/**/AU*.txt")):
        subject = trial.relative_to(labels).parts[0]
        nested = root / "Images" / subject / subject / trial.name
        folder = nested if nested.is_dir() else root / "Images" / subject / trial.name
        images: dict[str, dict[int, int]] = defaultdict(dict)
        for au, file in _by_au(_files(trial, "AU*.txt")):
            for line, cells in _pairs(file):
                images[cells[0]][au] = parse_level(cells[1], file, line)
        for name, levels in images.items():
            yield Sample(str(folder / name), f"disfa/{subject}", "disfa+", levels)  # DISFA's people


def _ck_plus(labels: Path, root: Path) -> Iterator[Sample]:
    samples = list(_listed(labels, root / "cohn-kanade-images", "ck+"))
    absent = dict.fromkeys({*AUS, *(au for sample in samples for au in sample.levels)}, ABSENT)  # it is fully coded
    return (sample._replace(levels=absent | dict(sample.levels)) for sample in samples)


def _shoulder_pain(labels: Path, root: Path) -> Iterator[Sample]:
    for sample in _listed(labels, root / "Images", "unbc"):
        levels = {au: sample.levels.get(au, ABSENT) for au in _PAIN_AUS}
        yield sample._replace(levels=levels | {43: presence(levels[43])})


def _listed(labels: Path, images: Path, database: str) -> Iterator[Sample]:
    """Read one file for each image, which lists the AUs that are present. A number that is no intensity gives none."""
    for file in _files(labels, "*/*/*_facs.txt"):
        levels = {}
        for line, cells in _pairs(file):
            if not (au := number(cells[0])).is_integer():
                raise UserError(f"{file}, line {line}: {cells[0][:40]!r} is not the number of an AU")
            level = level_of(cells[1]) if math.isfinite(number(cells[1])) else parse_level(cells[1], file, line)
            if 0 < au <= LAST_AU:
                levels[int(au)] = level or UNGRADED
        image = images / file.relative_to(labels).with_name(file.name.replace("_facs.txt", ".png"))
        yield Sample(str(image), f"{database}/{file.parents[1].name}", database, levels)


def _bp4d(labels: Path, root: Path) -> Iterator[Sample]:
    # Frame numbers are padded to different widths, and the folder above the subjects has no fixed name.
    images = {(f"{p.parents[1].name}_{p.parent.name}", number(p.stem)): p for p in root.rglob("*/*/*.jpg")}
    intensities = _files(labels.parent, "**/AU[0-9]*/*_T*.csv")
    for file in _files(labels, "AU_OCC/*_T*.csv") or _files(labels, "*_T*.csv"):
        grades = {
            (int(number(graded.parent.name[2:4])), number(cells[0])): parse_level(cells[1], graded, line)
            for graded in intensities
            if graded.stem == file.stem or graded.stem.startswith(f"{file.stem}_")
            for line, cells in _pairs(graded)
        }
        rows = read_rows(file, lambda cells: len(cells) > 2 and cells[1].isdecimal(), "a header of AU numbers")
        header = next(rows)[1]
        columns = {number(name): at for at, name in enumerate(header) if at}  # the first may repeat an AU's number
        aus = [au for au in range(1, _OCCLUDED) if au in columns]
        for line, cells in rows:
            cells += [""] * len(header)
            if _OCCLUDED in columns and cells[columns[_OCCLUDED]] == "1":
                continue
            frame = number(cells[0])
            levels = {au: presence(parse_level(cells[columns[au]], file, line)) for au in aus}
            levels |= {
                au: grades[au, frame] for au in range(1, _OCCLUDED) if grades.get((au, frame), UNCODED) != UNCODED
            }
            image = images.get((file.stem, frame), root / file.stem.replace("_", "/") / f"{cells[0]}.jpg")
            yield Sample(str(image), f"bp4d/{file.stem.partition('_')[0]}", "bp4d", levels)


def _raf_au(labels: Path, root: Path) -> Iterator[Sample]:
    """Its originals may show several faces, so the aligned ones are used where they are there."""
    images, read = {image.name: image for image in sorted(root.rglob("*.jpg"))}, []
    for line, (name, *code) in _pairs(labels):
        image = str(images.get(name.replace(".jpg", "_aligned.jpg")) or images.get(name, root / name))
        try:
            read.append((Sample(image, image, "raf-au", {}), notation.facs_code(" ".join(code))))
        except ValueError as error:
            raise UserError(f"{labels}, line {line}: {error}") from None
    return with_codes(read)


def _emotionet(lists: Sequence[Path], root: Path) -> Iterator[Sample]:
    labelled: dict[str, dict[int, int]] = defaultdict(dict)
    for file in lists:
        columns = _EMOTIONET_COLUMNS
        for line, cells in read_rows(file, _starts_emotionet, "a URL, or a header with a column URL"):
            url = cells[0].strip("' ")
            if url.lower() == "url":
                if not (columns := au_columns(cells, file)):
                    raise UserError(f"{file} has no column of AUs: name them like AU 12")
            elif "://" in url:
                cells += [""] * max(columns.values())
                levels = ((au, presence(parse_level(cells[at], file, line))) for au, at in columns.items())
                labelled[url] |= {au: level for au, level in levels if level != UNCODED}
    for url, image in _downloaded(labelled, root):
        yield Sample(str(image), url, "emotionet", labelled[url])


def _downloaded(urls: Iterable[str], root: Path) -> Iterator[tuple[str, Path]]:
    """Match each URL to the file of its name, and of as many of its folders as tell it from the other URLs."""
    paths = {url: tuple(unquote(url.partition("://")[2].partition("?")[0]).split("/")) for url in urls}
    claims = Counter(parts[-depth:] for parts in set(paths.values()) for depth in range(1, len(parts) + 1))
    files = defaultdict(list)
    for file in sorted(root.rglob("*.*")):
        for depth in range(1, len(file.parts)):
            if file.parts[-depth:] not in claims:
                break
            files[file.parts[-depth:]].append(file)
    for url, parts in paths.items():
        ends = (parts[depth:] for depth in range(len(parts)))
        yield url, next((files[end][0] for end in ends if claims[end] == 1 and end in files), root / "/".join(parts))


def _starts_emotionet(cells: Cells) -> bool:
    return len(cells) > 2 and (cells[0].strip("' ").lower() == "url" or "://" in cells[0])


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _by_au(files: Iterable[Path]) -> Iterator[tuple[int, Path]]:
    matches = ((re.search(r"au(\d{1,3})$", file.stem.lower()), file) for file in files)
    return ((int(match[1]), file) for match, file in matches if match and 0 < int(match[1]) <= LAST_AU)


def _pairs(path: Path) -> Rows:
    """Yield the lines of a file of two or more values a line, with no header."""
    try:
        with path.open("rb") as file:
            for line, text in read_lines(file, str(path)):
                if len(cells := text.replace(",", " ").split()) > 1:
                    yield line, cells
                elif cells:
                    raise UserError(f"{path}, line {line}: expected two values")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
