"""Readers for the FACS databases, laid out as they are distributed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

from emotionet_crawler.sources.tabular import Cells, read_lines, read_rows
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import Sample, au_columns, number, parse_level, presence
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED

Rows = Iterable[tuple[int, Cells]]

_PAIN_AUS = (4, 6, 7, 9, 10, 12, 20, 25, 26, 43)
_OCCLUDED = 99  # BP4D's column for a face that cannot be seen
_EMOTIONET_COLUMNS = {au: au + 1 for au in AUS}


def read_labels(paths: Sequence[Path], images: Path | None = None, least_intensity: int = 1) -> list[Sample]:
    """Read label files and databases' folders. An intensity below `least_intensity` counts as absent."""
    samples: list[Sample] = []
    for path in paths:
        before = len(samples)
        for sample in _read(path.absolute(), images):
            levels = {au: ABSENT if n < least_intensity else n for au, n in sample.levels.items() if n != UNCODED}
            samples.append(sample._replace(levels=levels))
        if len(samples) == before:
            raise UserError(f"{path} holds no labelled image")
    return samples


def _read(path: Path, images: Path | None) -> Iterable[Sample]:
    if not path.exists():
        raise UserError(f"there is no file or folder {path}")
    if not path.is_dir():
        return _emotionet([path], images or path.parent) if _is_emotionet(path) else read_table(path, images)
    readers: dict[str, Callable[[Path, Path], Iterable[Sample]]] = {
        "ActionUnit_Labels": _disfa,
        "Labels": _disfa_plus,
        "FACS": _ck_plus,
        "Frame_Labels/FACS": _shoulder_pain,
        "AUCoding/AU_OCC": _bp4d,
    }
    for folder, reader in readers.items():
        if (path / folder).is_dir():
            return reader(path / folder, (images or path).absolute())
    if (path / "labels.csv").is_file():
        return read_table(path / "labels.csv", images)
    if lists := _files(path, "dataFile_*.txt") + _files(path, "*/dataFile_*.txt") + _files(path, "EmotioNet_FACS*"):
        return _emotionet(lists, images or path)
    raise UserError(f"{path} holds none of: labels.csv, {', '.join(readers)}, dataFile_*.txt, EmotioNet_FACS*")


def _disfa(labels: Path, root: Path) -> Iterator[Sample]:
    for folder in _files(labels, "SN*/"):
        videos = _files(root, f"*/*Video{folder.name}[_.]*") or [root / f"LeftVideo{folder.name}_comp.avi"]
        video = str(min(videos, key=lambda video: video.name))  # the left camera, if both are there
        frames: dict[int, dict[int, int]] = defaultdict(dict)
        for au, file in _by_au(_files(folder, "*_au*.txt")):
            for frame, (line, cells) in enumerate(_pairs(file)):
                frames[frame][au] = parse_level(cells[1], file, line)
        for frame, levels in frames.items():
            yield Sample(video, f"disfa/{folder.name}", "disfa", levels, frame)


def _disfa_plus(labels: Path, root: Path) -> Iterator[Sample]:
    for trial in _files(labels, "SN*/*/"):
        images: dict[str, dict[int, int]] = defaultdict(dict)
        for au, file in _by_au(_files(trial, "AU*.txt")):
            for line, cells in _pairs(file):
                images[cells[0]][au] = parse_level(cells[1], file, line)
        for name, levels in images.items():
            image = root / "Images" / trial.relative_to(labels) / name
            yield Sample(str(image), f"disfa/{trial.parent.name}", "disfa+", levels)  # DISFA's people


def _ck_plus(labels: Path, root: Path) -> Iterator[Sample]:
    return _listed(labels, root / "cohn-kanade-images", "ck+", AUS, ungraded=())


def _shoulder_pain(labels: Path, root: Path) -> Iterator[Sample]:
    return _listed(labels, root / "Images", "unbc", _PAIN_AUS, ungraded=(43,))


def _listed(labels: Path, images: Path, database: str, aus: Sequence[int], ungraded: Sequence[int]) -> Iterator[Sample]:
    """Read one file for each image, which lists the AUs that are present. Intensity 0 means that none was given."""
    for file in _files(labels, "*/*/*_facs.txt"):
        levels = dict.fromkeys(aus, ABSENT)
        for line, cells in _pairs(file):
            if not (au := number(cells[0])).is_integer():
                raise UserError(f"{file}, line {line}: {cells[0][:40]!r} is not the number of an AU")
            if int(au) in levels:
                levels[int(au)] = UNGRADED if au in ungraded else parse_level(cells[1], file, line) or UNGRADED
        image = images / file.relative_to(labels).with_name(file.name.replace("_facs.txt", ".png"))
        yield Sample(str(image), f"{database}/{file.parents[1].name}", database, levels)


def _bp4d(labels: Path, root: Path) -> Iterator[Sample]:
    # Frame numbers are padded to different widths, and the folder above the subjects has no fixed name.
    images = {(f"{p.parents[1].name}_{p.parent.name}", number(p.stem)): p for p in root.rglob("*/*/*.jpg")}
    intensities = _files(labels.parents[1], "**/AU[0-9]*/*_T*.csv")
    for file in _files(labels, "*_T*.csv"):
        grades = {
            (int(number(graded.parent.name[2:4])), number(cells[0])): parse_level(cells[1], graded, line)
            for graded in intensities
            if graded.stem == file.stem or graded.stem.startswith(f"{file.stem}_")
            for line, cells in _pairs(graded)
        }
        rows = read_rows(file, lambda cells: len(cells) > 2 and cells[1].isdecimal(), "a header of AU numbers")
        header = next(rows)[1]
        columns = {number(name): at for at, name in enumerate(header) if at}  # the first may repeat an AU's number
        for line, cells in rows:
            cells += [""] * len(header)
            if _OCCLUDED in columns and cells[columns[_OCCLUDED]] == "1":
                continue
            frame = number(cells[0])
            levels = {au: presence(parse_level(cells[columns[au]], file, line)) for au in AUS if au in columns}
            levels |= {au: grades[au, frame] for au in AUS if grades.get((au, frame), UNCODED) != UNCODED}
            image = images.get((file.stem, frame), root / file.stem.replace("_", "/") / f"{cells[0]}.jpg")
            yield Sample(str(image), f"bp4d/{file.stem.partition('_')[0]}", "bp4d", levels)


def _is_emotionet(path: Path) -> bool:
    return path.name.lower().startswith(("datafile_", "emotionet_facs"))


def _emotionet(lists: Sequence[Path], root: Path) -> Iterator[Sample]:
    """Match each URL to a downloaded file of the same name."""
    images = {image.name: image for image in sorted(root.absolute().rglob("*.*"))}
    for file in lists:
        columns = _EMOTIONET_COLUMNS
        wanted = "a URL, or a header with a column URL"
        rows = _sheets(file) if file.suffix.lower() == ".xlsx" else read_rows(file, _starts_emotionet, wanted)
        for line, cells in rows:
            url = cells[0].strip("' ")
            if url.lower() == "url":
                columns = au_columns(cells, file)
            elif "://" in url:
                cells += [""] * max(columns.values())
                levels = {au: presence(parse_level(cells[at], file, line)) for au, at in columns.items()}
                name = url.rpartition("/")[2]
                yield Sample(str(images.get(name, root / name)), url, "emotionet", levels)


def _starts_emotionet(cells: Cells) -> bool:
    return len(cells) > 2 and (cells[0].strip("' ").lower() == "url" or "://" in cells[0])


def _sheets(path: Path) -> Rows:
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        rows = itertools.chain.from_iterable(enumerate(sheet.values, 1) for sheet in book)
        yield from ((line, ["" if cell is None else str(cell) for cell in row]) for line, row in rows if row)
        book.close()
    except (BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise UserError(f"cannot read {path} as a workbook: {error}") from None


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _by_au(files: Iterable[Path]) -> Iterator[tuple[int, Path]]:
    matches = ((re.search(r"au(\d+)$", file.stem.lower()), file) for file in files)
    return ((int(match[1]), file) for match, file in matches if match)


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
