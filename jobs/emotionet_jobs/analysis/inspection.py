"""Codes photos and videos with no Spark and no lake."""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from emotionet_jobs.analysis import openface_files, terms
from emotionet_jobs.inputs import study, walking
from emotionet_jobs.terminal import formats, progress
from emotionet_schemas.coding import EMOTION_COLUMNS
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BLINK, au_column
from emotionet_schemas.series import BLINKING, BOX, EPISODE, GEOMETRY, frame_columns
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import conformed
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.decoding import BadImage, read_file
from emotionet_udf.photos import Coder, ImageFaces, Row, examine
from emotionet_udf.video import overlay
from emotionet_udf.video.baseline import NoBaseline
from emotionet_udf.video.clip import Clip, is_video, read_baseline
from emotionet_udf.video.episodes import Episodes

MOST_FACES_DRAWN = 24
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
_SHOWN_FACTS = ("participant", "condition")
_READABLE = ("file", *_SHOWN_FACTS, "frame", "seconds", "face", *BOX, "emotion", "aus", "hidden", "detail")


@dataclass(frozen=True)
class Outputs:
    """How the rows are given, and what else is written."""

    style: str = "table"  # or csv, json or openface
    folder: Path | None = None  # for OpenFace's files
    episodes: Path | None = None
    picture: Path | None = None
    timeline: Path | None = None
    overlay: Path | None = None

    def check(self, files: Sequence[Path], videos: Sequence[Path]) -> None:
        if self.picture and videos:
            raise UserError("--picture draws photos; for a video, use --timeline or --overlay")
        if (self.timeline or self.overlay) and not len(files) == len(videos) == 1:
            raise UserError("--timeline and --overlay draw one video; for photos, use --picture")
        if (self.episodes or self.style == "openface") and not videos:
            raise UserError("--episodes and --format openface are for videos, and no file is one")
        if self.folder and self.style != "openface":
            raise UserError("--out is the folder for --format openface; other formats are printed")
        if self.style == "openface" and len(videos) > 1 and not self.folder:
            raise UserError("OpenFace has a file for each video: name their folder with --out")
        if self.folder and self.folder.exists() and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise UserError(f"{self.folder} is not a new or empty folder")
        kinds = [(self.picture or self.timeline, _IMAGE_SUFFIXES), (self.overlay, overlay.SUFFIXES)]
        for path, suffixes in [*kinds, (self.episodes, (".csv",))]:
            if path and path.suffix.lower() not in suffixes:
                raise UserError(f"cannot write {path}: end its name in {', '.join(suffixes)}")
            if path and path.exists() and (study.is_study(path) or any(path.samefile(file) for file in files)):
                raise UserError(f"writing {path} would overwrite one of the inputs")


def inspect_files(
    inputs: Sequence[Path],
    coder: Coder,
    outputs: Outputs,
    fps: float | None = None,
    baseline: str | None = None,
    study_file: Path | None = None,
) -> None:
    """Give a row for each face of each photo or frame, and write what is asked for."""
    # A study knows a file by its resolved folder. The rows name it as the user did.
    known = {
        file: walking.resolved(given) / file.relative_to(given)
        for given in inputs
        for file in walking.files_of(given)
        if not study.is_study(file) and (file == given or file.is_file())
    }
    if not known:
        raise UserError(f"there is no file in {', '.join(map(str, inputs))}")
    videos = [file for file in known if is_video(file)]
    outputs.check(list(known), videos)
    listed = study.read_study(inputs, study_file)
    facts = {file: listed[path] for file, path in known.items() if path in listed}
    if baseline:
        read_baseline(baseline, coder.detector)  # a slip shows before any work
    inspection = _Inspection(coder, outputs, fps, baseline, facts, frozenset(videos), alone=len(known) == 1)
    with threadpool_limits(1):  # the matrices are small, and idle threads would spin against the video's decoder
        if outputs.style == "openface":
            inspection.write_openface(videos)
        else:
            inspection.print_rows(list(known))
    inspection.finish(next(iter(known)))


@dataclass
class _Inspection:
    coder: Coder
    outputs: Outputs
    fps: float | None
    baseline: str | None
    facts: dict[Path, study.Facts]
    videos: frozenset[Path]
    alone: bool
    drawn: list[tuple[Row, Crop]] = field(default_factory=list)
    plotted: list[pa.Table] = field(default_factory=list)
    episodes: list[pa.Table] = field(default_factory=list)

    def print_rows(self, files: Sequence[Path]) -> None:
        photo, frame = self.coder.schema, frame_columns(self.coder.model.aus)
        usual = {*photo.names, *EMOTION_COLUMNS, "frame", "seconds", *GEOMETRY}
        fields = [frame.field("frame"), frame.field("seconds"), *photo, *(f for f in frame if f.name not in usual)]
        schema = pa.schema([*self._label_fields(), *(fields if self.videos else photo)])
        tables = (
            conformed(table, schema)
            for is_a_video, group in itertools.groupby(files, self.videos.__contains__)
            for table in (self._videos(group) if is_a_video else self._photos(group, schema))
        )
        shown = _readable if self.outputs.style == "table" else lambda rows: rows
        batches = (batch for table in tables for batch in shown(table).to_batches())
        formats.print_rows(shown(schema.empty_table()).schema, batches, self.outputs.style)

    def write_openface(self, videos: Sequence[Path]) -> None:
        folder, aus, failures = self.outputs.folder, self.coder.model.aus, []
        for video, name in zip(videos, openface_files.csv_names([walking.resolved(v) for v in videos]), strict=True):
            try:
                text = openface_files.text_of(self._frames(video), aus)
                if folder:
                    openface_files.write(folder / name, text)
                else:
                    formats.print_text(text)
            except (BadImage, NoBaseline) as error:
                failures.append(f"{video}: {error}")
        if folder:
            progress.say(f"Wrote {len(videos) - len(failures):,} of {len(videos):,} videos to {folder}")
        if failures:
            raise UserError("\n".join(f"cannot code {failure}" for failure in failures))

    def finish(self, first: Path) -> None:
        """Write what needed all the rows."""
        outputs = self.outputs
        if outputs.episodes:
            schema = pa.schema([*self._label_fields(), *EPISODE])
            batches = (batch for table in self.episodes for batch in conformed(table, schema).to_batches())
            openface_files.write(outputs.episodes, formats.formatted(schema, batches, "csv"))
        if drawing := outputs.picture or outputs.timeline:
            if not self.drawn and not any(table.num_rows for table in self.plotted):
                raise UserError(f"there is no face to draw in {drawing}")
            from emotionet_jobs.analysis import plots

            if outputs.picture:
                plots.draw_faces(drawing, self.drawn[:MOST_FACES_DRAWN], self.coder.model.aus)
            else:
                plots.draw_timeline(drawing, _name(first), pa.concat_tables(self.plotted), self.coder.model.aus)
        for path in filter(None, (outputs.episodes, outputs.overlay, drawing)):
            more = f", with the first {MOST_FACES_DRAWN} faces" if len(self.drawn) > MOST_FACES_DRAWN else ""
            progress.say(f"Wrote {path}{more}")

    def _label_fields(self) -> list[pa.Field]:
        return [pa.field(name, pa.string()) for name in ("file", *(_SHOWN_FACTS if self.facts else ()))]

    def _labels(self, path: Path) -> Row:
        return {"file": _name(path)} | {name: self.facts.get(path, {}).get(name) for name in _SHOWN_FACTS}

    def _labelled(self, rows: pa.Table, path: Path) -> pa.Table:
        for name, value in self._labels(path).items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), rows.num_rows))
        return rows

    def _photos(self, paths: Iterator[Path], schema: pa.Schema) -> Iterator[pa.Table]:
        for rows in self.coder.code(map(self._photo, paths)):
            if self.outputs.picture:
                coded = [(row, row["faces"][row["face"]].crop) for row in rows if row["status"] == Status.ANNOTATED]
                self.drawn += coded[: MOST_FACES_DRAWN + 1 - len(self.drawn)]
            yield pa.Table.from_pylist(rows, schema)

    def _photo(self, path: Path) -> ImageFaces:
        try:
            found = examine(read_file(path), self.coder.detector)
        except OSError as error:
            found = ImageFaces({}, Status.FAILED, f"cannot read the file: {error.strerror}")
        return replace(found, labels=self._labels(path) | {"faces": found.faces})  # `faces` is for the picture

    def _videos(self, paths: Iterator[Path]) -> Iterator[pa.Table]:
        for path in paths:
            try:
                yield from (self._labelled(rows, path) for rows in self._frames(path))
            except (BadImage, NoBaseline) as error:
                if self.alone:
                    raise UserError(f"cannot code {path}: {error}") from None
                yield pa.Table.from_pylist([self._labels(path) | {"status": error.status, "detail": str(error)}])

    def _frames(self, path: Path) -> Iterator[pa.Table]:
        outputs, episodes = self.outputs, Episodes()
        baseline = read_baseline(self.facts.get(path, {}).get("baseline") or self.baseline, self.coder.detector)
        with Clip(path) as clip, ExitStack() as stack:
            # On a terminal the rows themselves show progress, and a bar would be drawn among them.
            is_printed = sys.stdout.isatty() and not outputs.folder
            bar = progress.bar(f"Coding seconds of {path.name}", round(clip.outline.seconds))
            update = stack.enter_context(nullcontext(lambda _: None) if is_printed else bar)
            film = outputs.overlay and stack.enter_context(overlay.Overlay(outputs.overlay, path, clip.outline))
            for rows in clip.rows(self.coder, self.fps, baseline, reached=update):
                if outputs.episodes:
                    episodes.add(rows)
                if film:
                    film.add(rows)
                if outputs.timeline:
                    plotted = ["seconds", "face", "aus", "emotion", *map(au_column, self.coder.model.aus), BLINKING]
                    self.plotted.append(rows.filter(pc.field("status") == Status.ANNOTATED.value).select(plotted))
                yield rows
        self.episodes.append(self._labelled(episodes.table(), path))
        if clip.outline.cut_off:
            progress.say(f"{path} may be cut off: {clip.outline.cut_off}")


def _readable(rows: pa.Table) -> pa.Table:
    """Return the few columns that suit a terminal, with the AUs as a coder writes them."""
    graded = [name for name in rows.column_names if name == "aus" or name[2:].isdigit()]
    codes = list(map(_facs_code, rows.select(graded).to_pylist()))
    rows = rows.set_column(rows.column_names.index("aus"), "aus", pa.array(codes, pa.string()))
    return rows.select([name for name in _READABLE if name in rows.column_names])


def _facs_code(row: Row) -> str:
    shown = terms.intensities(row) | ({BLINK: ""} if row.get(BLINKING) else {})
    return "+".join(f"{au}{letter}" for au, letter in shown.items())


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
