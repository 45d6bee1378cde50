"""Finds and describes the labelled faces on Spark. The features go to a temporary file, so memory stays bounded."""

import hashlib
import itertools
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
from emotionet_jobs.training.labels import Sample, labelled_aus, level_matrix
from emotionet_schemas.errors import UserError
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Crop, Face
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.imaging.decoding import MAX_BYTES, BadImage
from emotionet_udf.imaging.picture import Floats, Picture
from emotionet_udf.learning.criterion import Indices

Encoder = Callable[[Crop], bytes]
Seen = tuple[bytes, Picture, list[Face]]

_PIECE, _PIECES_AT_ONCE = 200, 16
_MOST_AUGMENTED = 20_000  # a larger set has variety enough
_CHEEKS = [50, 280, 118, 347]
_NO_FACE = "no face found"
_FOUND = pa.schema(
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
    """The faces found in some samples. `table` has a row for each, and for each altered copy made for training."""

    def __init__(self, spark: SparkSession, samples: Sequence[Sample], space: FaceSpace, augment: bool) -> None:
        self.space = space
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._crops = tempfile.TemporaryFile()  # noqa: SIM115
        parts, ends = [], [0]
        for found in _find(spark, samples, partial(_features, space), augment and len(samples) <= _MOST_AUGMENTED):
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
        self.table = found.join(pd.DataFrame(samples).drop(columns=["levels", "columns"]), on="sample")
        self.table["digest"] = np.frombuffer(b"".join(found["digest"]), "<u8")
        self._ends = np.array(ends)
        self.aus = labelled_aus(samples)
        self.levels = level_matrix(samples, self.aus)[found["sample"]]

    def read(self, rows: Indices, columns: Indices | slice = slice(None)) -> Floats:
        size = 2 * self.space.size
        values = (np.frombuffer(os.pread(self._file.fileno(), size, size * row), np.float16) for row in rows.tolist())
        return np.array([row[columns] for row in values], np.float32)

    def crops(self, rows: Indices) -> list[Crop]:
        """Return the crops of rows that are not copies."""
        spans = zip(self._ends[rows].tolist(), self._ends[rows + 1].tolist(), strict=True)
        return [Crop.from_bytes(os.pread(self._crops.fileno(), end - start, start)) for start, end in spans]


def crops_of(spark: SparkSession, samples: Sequence[Sample]) -> dict[int, Crop]:
    """Return the crop of each sample that has a face, by the sample's position."""
    rows = (row for found in _find(spark, samples, Crop.to_bytes, augment=False) for row in found.to_pylist())
    return {row["sample"]: Crop.from_bytes(row["data"]) for row in rows}


def central_face(picture: Picture, faces: Sequence[Face]) -> Face | None:
    """Return the face that a label describes: the largest, less its distance from the centre."""

    def prominence(face: Face) -> float:
        centre = face.x + face.width / 2, face.y + face.height / 2
        return face.width - math.dist(centre, (picture.width / 2, picture.height / 2))

    return max(faces, key=prominence, default=None)


def _find(spark: SparkSession, samples: Sequence[Sample], encode: Encoder, augment: bool) -> Iterator[pa.Table]:
    """Yield bounded tables of the faces found, in the samples' order. Then say what became of the other samples."""
    cores = spark.sparkContext.defaultParallelism
    pieces = _pieces(samples, min(_PIECE, math.ceil(len(samples) / cores)))
    problems: Counter[str] = Counter()
    examples: dict[str, str] = {}
    done = 0
    with progress.bar("describing faces", len(samples)) as update:
        while some := list(itertools.islice(pieces, max(_PIECES_AT_ONCE, cores))):
            frame = tasks.distribute(spark, pa.Table.from_pylist(some), per_task=4)
            found = tasks.map_rows(frame, partial(_describe, encode, augment), _FOUND).toArrow()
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
        while piece := list(itertools.islice(run, size)):
            yield {
                "video": video,
                "samples": [at for at, _ in piece],
                "paths": [sample.path for _, sample in piece],
                "frames": [sample.frame or 0 for _, sample in piece],
            }


def _describe(encode: Encoder, augment: bool, pieces: Iterator[Row]) -> Iterator[Row]:
    for piece in pieces:
        looks = _frames(piece["video"], piece["frames"]) if piece["video"] else map(_image, piece["paths"])
        for sample, look in zip(piece["samples"], looks, strict=True):
            if isinstance(look, str) or not (face := central_face(*look[1:])):
                yield {"sample": sample, "problem": look if isinstance(look, str) else _NO_FACE}
                continue
            digest = hashlib.sha256(look[0]).digest()[:8]
            row = {"sample": sample, "digest": digest, "yaw": face.yaw, "size": face.width}
            own = {"lightness": _lightness(face.crop), "data": encode(face.crop), "crop": face.crop.to_bytes()}
            yield row | own | {"copy": False}
            if augment and (copy := _altered(face, chance=digest[0] / 255)):
                yield row | {"copy": True, "data": encode(copy.crop)}


def _image(path: str) -> Seen | str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
        return data, *detection.read_faces(data)
    except OSError as error:
        return str(error.strerror).lower()
    except (BadImage, ValueError) as error:
        return str(error)


def _frames(path: str, frames: list[int]) -> Iterator[Seen | str]:
    if not Path(path).is_file():
        yield from ["no such video"] * len(frames)
        return
    video, position = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
    for frame in frames:
        if frame != position:
            video.set(cv2.CAP_PROP_POS_FRAMES, frame)
        (decoded, bgr), position = video.read(), frame + 1
        if decoded:
            picture = Picture.of(np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)))
            yield bgr[::4].tobytes(), picture, detection.find_faces(picture)
        else:
            yield "the video has no such frame"
    video.release()


def _altered(face: Face, chance: float) -> Face | None:
    """Find the face again in its mirrored crop, made as small as faces on the web can be."""
    side = round(64 + 128 * chance)
    picture = Picture.of(
        np.asarray(cv2.resize(cv2.flip(face.crop.rgb(), 1), (side, side), interpolation=cv2.INTER_AREA))
    )
    return central_face(picture, detection.find_faces(picture))


def _features(space: FaceSpace, crop: Crop) -> bytes:
    return space.describe([crop]).astype(np.float16).tobytes()


def _lightness(crop: Crop) -> float:
    """Return the median CIE L* of the cheeks, which depends on the lighting as well as on the skin."""
    rgb = crop.rgb()
    patches = np.vstack([cv2.getRectSubPix(rgb, (9, 9), crop.landmarks[at, :2].tolist()) for at in _CHEEKS])
    return float(np.median(cv2.cvtColor(patches, cv2.COLOR_RGB2Lab)[:, :, 0])) / 2.55
