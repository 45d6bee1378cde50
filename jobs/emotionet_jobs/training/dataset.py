"""Finds and describes the labelled faces on Spark. The features go to a temporary file, so memory stays bounded."""

import hashlib
import itertools
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.terminal import progress
from emotionet_jobs.training.labels import Sample
from emotionet_schemas.errors import UserError
from emotionet_udf import photos
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Crop, Face
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.imaging.decoding import BadImage, read_file
from emotionet_udf.imaging.picture import Floats, Picture
from emotionet_udf.imaging.video import Video
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.spark import isolation

Encoder = Callable[[Crop], bytes]
# Yields the samples' faces in order, as tables of FOUND. The flag asks for an altered copy of each as well.
Finder = Callable[[Sequence[Sample], Encoder, bool], Iterator[pa.Table]]
Seen = tuple[bytes, Face | None] | str  # an image's hash and its labelled face, or why it cannot be read

_PIECES_A_TASK = 4
_PIECE, _SAMPLES_AT_ONCE = 200, 3000
_VIDEO_PIECE = 5
_MOST_AUGMENTED = 20_000  # a larger set has variety enough
_CHEEKS = [50, 280, 118, 347]
_NO_FACE = "no face found"
FOUND = pa.schema(
    [
        ("sample", pa.int64()),
        ("problem", pa.string()),
        ("digest", pa.binary()),
        ("copy", pa.bool_()),
        *((name, pa.float32()) for name in ("yaw", "size", "lightness")),
        ("data", pa.binary()),
        ("crop", pa.binary()),
    ]
)


class Faces:
    """The faces found in some samples. `table` has a row for each, and for each altered copy made for training.

    Without a `space` it keeps only their crops.
    """

    def __init__(self, find: Finder, samples: Sequence[Sample], space: FaceSpace | None, augment: bool) -> None:
        self.space = space
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._crops = tempfile.TemporaryFile()  # noqa: SIM115
        parts, ends = [], [0]
        for found in find(samples, partial(_features, space), augment and len(samples) <= _MOST_AUGMENTED):
            try:
                self._file.writelines(data.as_buffer() for data in found["data"])
                self._file.flush()
                for crop in found["crop"].to_pylist():
                    ends.append(ends[-1] + self._crops.write(crop or b""))
                self._crops.flush()
            except OSError as error:
                raise UserError(f"cannot keep the features in {tempfile.gettempdir()}: {error.strerror}") from None
            parts.append(found.drop_columns(["data", "crop", "problem"]).to_pandas())
        found = pd.concat(parts, ignore_index=True)
        self.table = found.join(pd.DataFrame(samples).drop(columns=["levels", "columns", "unlike"]), on="sample")
        self.table["digest"] = np.frombuffer(b"".join(found["digest"]), "<u8")
        self._ends = np.array(ends)

    def read(self, rows: Indices, columns: Indices | slice = slice(None)) -> Floats:
        assert self.space is not None
        size = 2 * self.space.size
        values = (np.frombuffer(os.pread(self._file.fileno(), size, size * row), np.float16) for row in rows.tolist())
        return np.array([row[columns] for row in values], np.float32)

    def crops(self, rows: Indices) -> list[Crop]:
        """Return the crops of rows that are not copies."""
        spans = zip(self._ends[rows].tolist(), self._ends[rows + 1].tolist(), strict=True)
        return [Crop.from_bytes(os.pread(self._crops.fileno(), end - start, start)) for start, end in spans]


def in_files(spark: SparkSession) -> Finder:
    """Find the faces in the images and videos that the samples name."""
    return partial(_find, spark)


def described(known: Row, crop: Crop, encode: Encoder, augment: bool) -> Iterator[Row]:
    """Complete a row of FOUND, and add its altered copy's."""
    yield known | {"copy": False, "lightness": _lightness(crop), "data": encode(crop), "crop": crop.to_bytes()}
    if augment and (copy := _altered(crop, chance=known["digest"][0] / 255)):
        yield known | {"copy": True, "data": encode(copy.crop)}


def crops_of(find: Finder, samples: Sequence[Sample]) -> dict[int, Crop]:
    """Return the crop of each sample that has a face, by the sample's position."""
    rows = (row for found in find(samples, Crop.to_bytes, False) for row in found.to_pylist())
    return {row["sample"]: Crop.from_bytes(row["data"]) for row in rows}


def central_face(faces: Iterable[Face], width: float, height: float) -> Face | None:
    """Return the face that a label describes: the largest, less its distance from the centre."""

    def prominence(face: Face) -> float:
        centre = face.x + face.width / 2, face.y + face.height / 2
        return face.width - math.dist(centre, (width / 2, height / 2))

    return max(faces, key=prominence, default=None)


def labelled_face(image: photos.ImageFaces) -> Face | None:
    return central_face(image.faces.values(), image.width or 0, image.height or 0)


def digest_of(data: bytes) -> bytes:
    """Return the short hash by which a model knows an image that it was trained on."""
    return hashlib.sha256(data).digest()[:8]


def _find(spark: SparkSession, samples: Sequence[Sample], encode: Encoder, augment: bool) -> Iterator[pa.Table]:
    """Yield bounded tables of the faces found, in the samples' order. Then say what became of the other samples."""
    cores = spark.sparkContext.defaultParallelism
    pieces = _pieces(samples, min(_PIECE, math.ceil(len(samples) / cores)))
    problems: Counter[str] = Counter()
    examples: dict[str, str] = {}
    done = 0

    def describe(hand: list[Row]) -> pa.Table:
        return pa.Table.from_pylist(list(_describe(encode, augment, iter(hand))), FOUND)

    with progress.bar("describing faces", len(samples)) as update:
        while some := _next_round(pieces, cores):
            count = tasks.task_count(spark, len(some), _PIECES_A_TASK)
            found = pa.concat_tables(tasks.each(spark, describe, [some[n::count] for n in range(count)], ""))
            found = found.sort_by([("sample", "ascending"), ("copy", "ascending")])
            for row in found.select(["sample", "problem"]).drop_null().to_pylist():
                problems[row["problem"]] += 1
                examples.setdefault(row["problem"], samples[row["sample"]].path)
            yield found.filter(found["problem"].is_null())
            update(done := done + sum(len(piece["samples"]) for piece in some))
    causes = [f"{count:,} left out: {cause} (such as {examples[cause]})" for cause, count in problems.most_common(5)]
    if problems.total() == len(samples):
        raise UserError(f"none of the labelled images gave a face; {causes[0]}")
    progress.say(
        "\n  ".join([f"found a face in {len(samples) - problems.total():,} of {len(samples):,} images", *causes])
    )


def _pieces(samples: Sequence[Sample], size: int) -> Iterator[Row]:
    """Cut the samples into runs of images, or of frames of one video."""
    for video, run in itertools.groupby(enumerate(samples), lambda pair: "" if pair[1].frame is None else pair[1].path):
        # A video is decoded from its start for each piece, so its pieces are longer.
        while piece := list(itertools.islice(run, _VIDEO_PIECE * size if video else size)):
            yield {
                "video": video,
                "samples": [at for at, _ in piece],
                "paths": [sample.path for _, sample in piece],
                "frames": [sample.frame or 0 for _, sample in piece],
            }


def _next_round(pieces: Iterator[Row], cores: int) -> list[Row]:
    """Take a piece for each core, and more for as long as their features fit in the driver's memory."""
    some: list[Row] = []
    for piece in pieces:
        some.append(piece)
        if len(some) >= cores and sum(len(piece["samples"]) for piece in some) >= _SAMPLES_AT_ONCE:
            break
    return some


def _describe(encode: Encoder, augment: bool, pieces: Iterator[Row]) -> Iterator[Row]:
    for piece in pieces:
        looks = _frames(piece["video"], piece["frames"]) if piece["video"] else map(_image, piece["paths"])
        for sample, look in zip(piece["samples"], looks, strict=True):
            if isinstance(look, str) or not (face := look[1]):
                yield {"sample": sample, "problem": look if isinstance(look, str) else _NO_FACE}
                continue
            known = {"sample": sample, "digest": look[0], "yaw": face.yaw, "size": face.width}
            yield from described(known, face.crop, encode, augment)


def _image(path: str) -> Seen:
    try:
        data = read_file(Path(path))
    except OSError as error:
        return str(error.strerror).lower()
    image = isolation.examine_guarded(photos.examine, data)
    return (digest_of(data), labelled_face(image)) if image.width else str(image.detail)


def _frames(path: str, numbers: list[int]) -> list[Seen]:
    try:
        return isolation.guarded(
            partial(_read_frames, path, numbers), isolation.SECONDS_A_ROW + max(numbers) // 10 + len(numbers)
        )
    except isolation.Crashed as error:
        return [f"reading the video {error}"] * len(numbers)


def _read_frames(path: str, numbers: list[int]) -> list[Seen]:
    seen: dict[int, Seen] = {}
    wanted, problem = set(numbers), "the video has no such frame"
    try:
        with Path(path).open("rb") as file:
            for number, frame in enumerate(itertools.islice(Video(file).frames(), max(numbers) + 1)):
                if number in wanted:
                    picture = frame.picture()
                    # The order of colours is that of the hashes in models of format 1.
                    seen[number] = digest_of(picture.rgb[::4, :, ::-1].tobytes()), _face_in(picture)
    except OSError as error:
        problem = str(error.strerror).lower()
    except BadImage as error:
        problem = str(error)
    return [seen.get(number, problem) for number in numbers]


def _face_in(picture: Picture) -> Face | None:
    return central_face(detection.find_faces(picture), picture.width, picture.height)


def _altered(crop: Crop, chance: float) -> Face | None:
    """Find the face again in its mirrored crop, made as small as faces on the web can be."""
    side = round(64 + 128 * chance)
    picture = Picture.of(np.asarray(cv2.resize(cv2.flip(crop.rgb(), 1), (side, side), interpolation=cv2.INTER_AREA)))
    return _face_in(picture)


def _features(space: FaceSpace | None, crop: Crop) -> bytes:
    return space.describe([crop]).astype(np.float16).tobytes() if space else b""


def _lightness(crop: Crop) -> float:
    """Return the median CIE L* of the cheeks, which depends on the lighting as well as on the skin."""
    rgb = crop.rgb()
    patches = np.vstack([cv2.getRectSubPix(rgb, (9, 9), crop.landmarks[at, :2].tolist()) for at in _CHEEKS])
    return float(np.median(cv2.cvtColor(patches, cv2.COLOR_RGB2Lab)[:, :, 0])) / 2.55
