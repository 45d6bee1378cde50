"""What the tasks of the video stage do: find a video's bytes, measure a stretch of it, and write its rows."""

import gzip
import hashlib
import math
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast

from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.inputs.walking import path_of
from emotionet_jobs.lake import packs
from emotionet_jobs.lake.commits import Damaged, Lake, parquet_writer
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.stages.filter import prepare_worker
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import PER_CODING, conformed, tables
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.decoding import BadImage
from emotionet_udf.imaging.video import Outline, Video
from emotionet_udf.photos import Coder
from emotionet_udf.spark.isolation import SECONDS_A_ROW, Crashed, guarded
from emotionet_udf.spark.udfs import cached_model
from emotionet_udf.video import blocks, timeline
from emotionet_udf.video.baseline import Baseline, NoBaseline
from emotionet_udf.video.episodes import Episodes

AGAIN = "again"  # a status: its stretches were damaged, or another run has cleared them away
RESULT = pa.schema(
    [
        *((name, pa.string()) for name in ("status", "detail", *PER_CODING)),
        *((name, pa.int32()) for name in ("source", "frames", "tracks")),
    ]
)
_SECONDS_A_FRAME = 1.0  # after which a stretch counts as hung; a frame of a crowd takes a fraction of that
_ROWS_A_GROUP = 10_000


@dataclass(frozen=True)
class VideoTasks:
    """Each method yields one row of `RESULT` for each that it takes."""

    lake: Lake
    broadcast: Broadcast[bytes]
    emotions: bool

    def locate(self, videos: Iterator[Row]) -> Iterator[Row]:
        """Tell which of a video's `sources` still has its very bytes: a pack, or else the file that it came from."""
        for video in videos:
            intact = (at for at, source in enumerate(video["sources"]) if self._is_intact(source, video["image_id"]))
            yield {"source": next(intact, None)}

    def measure(self, stretches: Iterator[Row]) -> Iterator[Row]:
        prepare_worker()
        for stretch in stretches:
            patience = round(SECONDS_A_ROW + _SECONDS_A_FRAME * stretch["cost"])
            with tempfile.TemporaryFile() as spool:
                try:
                    result = guarded(partial(self._measure, stretch, self._coder(stretch), spool), patience)
                except Crashed as error:
                    result = {"status": Status.FAILED, "detail": f"reading this video {error}"}
                if not result:
                    spool.seek(0)
                    with self.lake.replacing(stretch["name"]) as file:
                        shutil.copyfileobj(spool, file)
            yield result

    def assemble(self, videos: Iterator[Row]) -> Iterator[Row]:
        """Stage a video's frames and episodes, and name the files."""
        for video in videos:
            staged = {table: self.lake.staged_name() for table in PER_CODING}
            try:
                yield staged | self._assemble(video, staged)
            except (NoBaseline, _Spoilt) as error:
                for name in staged.values():
                    self.lake.storage.delete(name)
                yield {"status": error.status, "detail": str(error)}

    def _coder(self, video: Row) -> Coder:
        return Coder(cached_model(self.broadcast), self.emotions, video["detector"])

    @contextmanager
    def _opened(self, source: Row) -> Iterator[IO[bytes]]:
        with PackReader(self.lake) as reader:
            yield reader.open(source) if source["pack"] else reader.enter_context(path_of(source["url"]).open("rb"))

    def _is_intact(self, source: Row, image_id: str) -> bool:
        try:
            if source["pack"]:
                with PackReader(self.lake) as reader:
                    reader.verify(source)
                return True
            with path_of(source["url"]).open("rb") as file:
                return packs.id_of(hashlib.file_digest(file, "sha256")) == image_id
        except (Damaged, FileNotFoundError, PermissionError, IsADirectoryError):
            return False

    def _measure(self, stretch: Row, coder: Coder, spool: IO[bytes]) -> Row:
        try:
            # Uncompressed, for gzip's checksum alone.
            with self._opened(stretch["source"]) as file, gzip.GzipFile("", "wb", 0, spool) as measures:
                span = stretch["first"], stretch["stop"] or math.inf
                blocks.write_blocks(measures, blocks.measure(Video(file), coder, stretch["fps"], *span))
        except BadImage as error:
            return {"status": error.status, "detail": str(error)}
        spool.flush()
        return {}

    def _blocks(self, names: list[str]) -> Iterator[blocks.Block]:
        for name in names:
            try:
                with self.lake.storage.open(name) as file, gzip.open(packs.window(file, 0, file.size())) as measures:
                    for _ in iter(partial(measures.read, 1 << 20), b""):  # the checksum comes last
                        pass
                    yield from blocks.read_blocks(measures)
            except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
                self.lake.storage.delete(name)
                raise _Spoilt from None

    def _baseline(self, video: Row) -> Baseline | None:
        if video["photo"] is None:
            return Baseline.parse(video["baseline"] or "none")
        try:
            with PackReader(self.lake) as reader:
                return Baseline.of_photo([Crop.from_bytes(reader.read(face)) for face in video["photo"]])
        except Damaged:
            raise NoBaseline("the crop of its baseline photo is damaged: see `emotionet check`") from None

    def _assemble(self, video: Row, staged: dict[str, str]) -> Row:
        lake, coder, outline = self.lake, self._coder(video), Outline(**video["outline"])
        schemas = tables(coder.model.aus)
        episodes, frames, tracks, statuses = Episodes(), 0, set(), set()

        def labelled(rows: pa.Table, table: str) -> pa.Table:
            for name in ("image_id", "coding_id"):
                rows = rows.append_column(name, pa.repeat(video[name], rows.num_rows))
            return conformed(rows, schemas[table])

        with ExitStack() as files:
            sinks = {table: files.enter_context(lake.storage.write(name)) for table, name in staged.items()}
            writers = {table: files.enter_context(parquet_writer(sinks[table], schemas[table])) for table in staged}
            coded = timeline.code(partial(self._blocks, video["names"]), coder, self._baseline(video))
            for rows in _gathered(coded):
                writers["video_frames"].write_table(labelled(rows, "video_frames"))
                episodes.add(rows)
                frames += pc.count_distinct(rows["frame"]).as_py()
                tracks.update(rows.filter(rows["aus"].is_valid())["face"].unique().to_pylist())
                statuses.update(rows["status"].unique().to_pylist())
            writers["video_episodes"].write_table(labelled(episodes.table(), "video_episodes"))
        return _verdict(statuses, outline) | {"frames": frames, "tracks": len(tracks)}


class _Spoilt(Exception):
    """A stretch must be measured again."""

    status = AGAIN


def _gathered(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) >= _ROWS_A_GROUP:
            yield pa.concat_tables(held).combine_chunks()
            held = []
    if held:
        yield pa.concat_tables(held).combine_chunks()


def _verdict(statuses: set[str], outline: Outline) -> Row:
    if Status.ANNOTATED in statuses:
        return {"status": Status.ANNOTATED, "detail": outline.cut_off and f"it may be cut off: {outline.cut_off}"}
    if Status.DRAWING in statuses:
        return {"status": Status.DRAWING, "detail": "no face in it looks filmed"}
    return {"status": Status.NO_FACE, "detail": detection.NO_FACE}
