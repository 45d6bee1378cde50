"""Codes photos and videos with no Spark and no lake."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_limits

from emotionet_jobs.analysis import terms
from emotionet_jobs.terminal import formats, progress
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, au_column
from emotionet_schemas.statuses import Status
from emotionet_udf.faces import tracking
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.decoding import read_file
from emotionet_udf.photos import Coder, ImageFaces, Row, examine

MOST_FACES_DRAWN = 24
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
_READABLE = ("file", "frame", "seconds", "face", "x", "y", "width", "height", "emotion", "aus", "detail")
_PLOTTED = ["seconds", "face", "aus", *map(au_column, AUS)]


def inspect_files(files: Sequence[Path], coder: Coder, style: str, picture: Path | None, timeline: Path | None) -> None:
    """Print a row for each face of each photo or frame, and draw what is asked for."""
    videos = [path for path in files if path.suffix.lower() in tracking.SUFFIXES]
    if picture and videos:
        raise UserError("--picture draws photos; for a video, use --timeline")
    if timeline and not len(files) == len(videos) == 1:
        raise UserError("--timeline plots one video; for photos, use --picture")
    if drawing := picture or timeline:
        if drawing.suffix.lower() not in _IMAGE_SUFFIXES:
            raise UserError(f"cannot draw {drawing}: end its name in {', '.join(_IMAGE_SUFFIXES)}")
        if drawing.exists() and any(drawing.samefile(path) for path in files):
            raise UserError(f"drawing to {drawing} would overwrite the photo itself")
    time = [("frame", pa.int32()), ("seconds", pa.float64())] if videos else []
    schema = pa.schema([("file", pa.string()), *time, *coder.schema])
    readable = pa.schema((n, pa.string()) if n == "aus" else schema.field(n) for n in _READABLE if n in schema.names)
    drawn: list[tuple[Row, Crop]] = []
    plotted: list[pa.RecordBatch] = []

    def batches() -> Iterator[pa.RecordBatch]:
        looks = (look for path in files for look in (_frames if path in videos else _photo)(path, coder))
        for rows in coder.code(looks):
            coded = [row for row in rows if row["status"] == Status.ANNOTATED]
            if picture:
                drawn.extend(
                    (row, row["faces"][row["face"]].crop) for row in coded[: MOST_FACES_DRAWN + 1 - len(drawn)]
                )
            if timeline:
                plotted.append(
                    pa.RecordBatch.from_pylist(coded, schema).select(_PLOTTED + ["emotion"] * coder.emotions)
                )
            if style == "table":
                yield pa.RecordBatch.from_pylist([row | {"aus": _facs_code(row)} for row in rows], readable)
            else:
                yield pa.RecordBatch.from_pylist(rows, schema)

    with threadpool_limits(1):  # the matrices are small, and idle threads would spin against the video's decoder
        formats.print_rows(readable if style == "table" else schema, batches(), style)
    if drawing:
        if not drawn and not any(batch.num_rows for batch in plotted):
            raise UserError(f"there is no face to draw in {drawing}")
        from emotionet_jobs.analysis import plots

        if picture:
            plots.draw_faces(picture, drawn[:MOST_FACES_DRAWN])
        else:
            plots.draw_timeline(drawing, _name(files[0]), pa.Table.from_batches(plotted))
        more = f", with the first {MOST_FACES_DRAWN} faces" if len(drawn) > MOST_FACES_DRAWN else ""
        progress.say(f"Wrote {drawing}{more}")


def _photo(path: Path, coder: Coder) -> Iterator[ImageFaces]:
    found = examine(read_file(path), coder.detector)
    yield replace(
        found, labels={"file": _name(path), "faces": found.faces}
    )  # no schema has `faces`: it is for the picture


def _frames(path: Path, coder: Coder) -> Iterator[ImageFaces]:
    clip, read = tracking.Video(path), 0
    # On a terminal the rows themselves show progress, and a bar would be drawn among them.
    with nullcontext(lambda _: None) if sys.stdout.isatty() else progress.bar("Coding frames", clip.length) as update:
        for read, frame in enumerate(clip.frames(coder.detector), 1):
            labels = {"file": _name(path), "frame": frame.number, "seconds": round(frame.seconds, 4)}
            yield ImageFaces(dict(sorted(frame.faces.items())), labels=labels)
            update(read)
    if not read:
        raise UserError(f"no frame of {path} can be decoded: it is damaged, or in a codec that OpenCV lacks")
    if read < 0.9 * clip.length:  # some formats only estimate their length
        progress.say(f"{path} ends after {read:,} of the {clip.length:,} frames that it claims, so it may be cut off")


def _facs_code(row: Row) -> str:
    return "+".join(f"{au}{letter}" for au, letter in terms.intensities(row).items())


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
