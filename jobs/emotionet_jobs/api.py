"""The Python interface. docs/python.md has an example of each function."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_schemas.coding import EMOTION_COLUMNS
from emotionet_schemas.errors import UserError
from emotionet_schemas.series import GEOMETRY
from emotionet_schemas.statuses import Status
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.decoding import BadImage, read_file
from emotionet_udf.imaging.picture import Floats, Pixels
from emotionet_udf.photos import Coder, examine, row_schema
from emotionet_udf.recognition.model import Model
from emotionet_udf.video.blocks import checked_fps
from emotionet_udf.video.clip import Clip, read_baseline
from emotionet_udf.video.episodes import Episodes
from emotionet_udf.video.landmarks import in_picture

if TYPE_CHECKING:
    from pyspark import Broadcast
    from pyspark.sql import DataFrame, SparkSession

__all__ = [
    "UserError",
    "annotate_dataframe",
    "annotate_image",
    "annotate_video",
    "connect",
    "episodes",
    "read_faces",
    "register",
    "train",
]

Location = str | os.PathLike[str]

_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch", "8m"
_BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch", "8"  # Spark 3.5 knows no bound in bytes
_STORED_FACES = """
    SELECT a.*, i.width AS picture_width FROM current_annotations a JOIN images i USING (image_id)
    WHERE face_id IN (SELECT face_id FROM wanted)
"""


def annotate_image(
    image: Location | bytes | Pixels | Image.Image,
    model: Location | None = None,
    emotions: bool = True,
    landmarks: bool = False,
    crops: bool = False,
) -> pd.DataFrame:
    """Return a row for each photographed face of an image, from left to right.

    `image` is a path, a file's bytes, a Pillow image or an array of RGB or grey bytes. One that cannot be read or
    decoded raises `UserError`. `landmarks` and `crops` add the columns that `read_faces` describes.
    """
    coder = Coder(_model(model), emotions)
    found = examine(_encoded(image))
    if found.status not in (Status.FACES, Status.NO_FACE):
        raise UserError(f"cannot annotate the image: {found.detail}")
    rows = [row for batch in coder.code([found]) for row in batch if row["status"] == Status.ANNOTATED]
    faces: pd.DataFrame = pa.Table.from_pylist(rows, coder.schema).drop_columns(["status", "detail"]).to_pandas()
    own = [found.faces[number] for number in faces["face"]]
    if landmarks:
        faces["landmarks"] = _objects(_landmarks(face.crop, face.to_image) for face in own)
    return _with_crops(faces, [face.crop for face in own]) if crops else faces


def annotate_video(
    video: Location,
    model: Location | None = None,
    emotions: bool = True,
    fps: float | None = None,
    baseline: Location | None = None,
    landmarks: bool = False,
    crops: bool = False,
) -> pd.DataFrame:
    """Return a row for each face in each frame of a video file, and one for each frame without any.

    `baseline` is a neutral photo, seconds such as "0-5", or "track". `landmarks` and `crops` add the columns that
    `read_faces` describes.
    """
    coder, fps = Coder(_model(model), emotions), checked_fps(fps)
    rest = read_baseline(None if baseline is None else os.fspath(baseline), coder.detector)
    try:
        with Clip(Path(video).expanduser()) as clip, threadpool_limits(1):
            rows = pa.concat_tables(clip.rows(coder, fps, rest, crops), promote_options="default")
    except OSError as error:
        raise UserError(f"cannot read {video}: {error.strerror}") from None
    except BadImage as error:
        raise UserError(f"cannot annotate {video}: {error}") from None
    if clip.outline.cut_off:
        warnings.warn(f"{video} may be cut off: {clip.outline.cut_off}", stacklevel=2)
    unwanted = {*GEOMETRY, "crop", *(() if emotions else EMOTION_COLUMNS)}
    frames: pd.DataFrame = rows.select([name for name in rows.column_names if name not in unwanted]).to_pandas()
    if landmarks:
        flat = rows["landmarks"].to_pandas()
        frames["landmarks"] = _objects(None if points is None else points.reshape(2, -1).T for points in flat)
    if crops:
        stored = rows["crop"].to_pylist() if "crop" in rows.column_names else [None] * len(frames)
        return _with_crops(frames, [Crop.from_bytes(data) if data else None for data in stored])
    return frames


def episodes(frames: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each AU from its onset to its offset, given the rows of `annotate_video`."""
    if not {"frame", "seconds", "face", "aus"} <= set(frames.columns):
        raise UserError("episodes takes the rows that annotate_video returns")
    if frames.duplicated(["frame", "face"]).any():
        raise UserError("episodes takes the rows of one video, and these have a face twice in one frame")
    names = [name for name in frames.columns if name in ("frame", "seconds", "face") or re.match(r"au[s\d]", name)]
    types = [(name, pa.list_(pa.int32()) if name == "aus" else pa.float64()) for name in names]
    found = Episodes()
    found.add(pa.Table.from_pandas(frames[names], pa.schema(types), preserve_index=False))
    table: pd.DataFrame = found.table().to_pandas()
    return table


def read_faces(lake: Location, face_ids: Iterable[str]) -> pd.DataFrame:
    """Return the crop and the landmarks of faces of a lake's `expressions`, in the order given.

    `landmarks` is (68, 2) pixels of the picture, `crop` an upright Pillow image of 192 pixels a side, and `mesh`
    (468, 3) pixels of that crop.
    """
    opened, ids = Lake.open(lake), [face_ids] if isinstance(face_ids, str) else list(face_ids)
    wanted = pa.table({"face_id": pa.array(ids, pa.string())})
    rows = {row["face_id"]: row for row in duckdb_views.select(opened, _STORED_FACES, wanted=wanted).to_pylist()}
    if missing := [face_id for face_id in ids if face_id not in rows]:
        raise UserError(f"the lake has no face {missing[0]!r}")
    with PackReader(opened) as packs:
        crops = [Crop.from_bytes(packs.read(rows[face_id])) for face_id in ids]
    places = (_to_image(crop, rows[face_id]["picture_width"]) for crop, face_id in zip(crops, ids, strict=True))
    return _with_crops(pd.DataFrame({"face_id": ids, "landmarks": _objects(map(_landmarks, crops, places))}), crops)


def annotate_dataframe(
    images: "DataFrame",
    column: str = "content",
    model: Location | None = None,
    emotions: bool = True,
    prefix: str = "",
) -> "DataFrame":
    """Return a row for each face in a Spark column of image bytes, and one for each image without any.

    The other columns are kept, and `prefix` goes before the names of the new ones. `status` tells the rows apart.
    """
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    if dict(images.dtypes).get(column) != "binary":
        found = ", ".join(f"{name} ({kind})" for name, kind in images.dtypes)
        raise UserError(f"the DataFrame has no binary column {column!r}; it has {found}")
    added = pa.schema(field.with_name(prefix + field.name) for field in row_schema(emotions, _model(model).aus))
    kept = [field for field in images.schema if field.name != column]
    if taken := [field.name for field in kept if field.name.lower() in {name.lower() for name in added.names}]:
        raise UserError(f"the DataFrame already has {', '.join(taken)}: pass a prefix, such as prefix='face_'")
    broadcast = _prepare(images.sparkSession, model)

    def code(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sources, rows = _code_column((image.as_py() for image in batch[column]), broadcast, emotions)
            others = [values.take(sources) for values in batch.drop_columns(column).columns]
            yield pa.RecordBatch.from_arrays(others + rows.columns, [field.name for field in kept] + added.names)

    return images.mapInArrow(code, StructType([*kept, *from_arrow_schema(added)]))


def register(
    spark: "SparkSession", lake: Location | None = None, model: Location | None = None, emotions: bool = True
) -> None:
    """Add the SQL function `annotate(bytes)` to a session and, given a lake, its tables and views as they are now.

    The function returns an array of the rows that `annotate_dataframe` adds.
    """
    from pyspark.sql.pandas.functions import pandas_udf
    from pyspark.sql.pandas.types import from_arrow_type

    from emotionet_jobs.lake.spark_views import register_views

    if lake is not None:
        register_views(spark, Lake.open(lake))
    broadcast = _prepare(spark, model)

    def annotate(images: pd.Series) -> pd.Series:
        sources, rows = _code_column(images, broadcast, emotions)
        offsets = np.searchsorted(sources.to_numpy(), np.arange(len(images) + 1))
        return pd.Series(pa.ListArray.from_arrays(offsets, rows.to_struct_array()).to_pylist(), dtype=object)

    declare: Any = pandas_udf  # its stubs lack the form that reads type hints
    function = declare(annotate, from_arrow_type(pa.list_(pa.struct(row_schema(emotions, _model(model).aus)))))
    # Spark would otherwise copy the call into each filter on its result, and decode every image again.
    spark.udf.register("annotate", function.asNondeterministic())


def connect(lake: Location) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection with a lake's tables and views as they are now."""
    connection = shortcuts.connect(Lake.open(lake))
    return connection.execute("RESET memory_limit")  # a run's modest share would refuse an analyst's large queries


def train(
    labels: Location | Iterable[Location] = (),
    *,
    lake: Location | None = None,
    base: Location | None = None,
    out: Location,
) -> str:
    """Write a model to `out`, and return its id. It learns from files of labels, or from the reviews of a `lake`.

    With `base`, a model's file or "shipped", that model is adapted and keeps what it knows.
    """
    from emotionet_jobs.training import request
    from emotionet_jobs.training.trainer import Method

    paths = [Path(path).expanduser() for path in ([labels] if isinstance(labels, str | os.PathLike) else labels)]
    source = request.Source(paths, None if lake is None else os.fspath(lake))
    method = Method.named(None if base is None else Path(base).expanduser())
    return request.train(source, method, Path(out).expanduser()).id


def _prepare(spark: "SparkSession", model: Location | None) -> "Broadcast[bytes]":
    """Ready a session for whole images, and broadcast the model."""
    # With Spark's own 64 MB, a few tasks of phone photos exhaust a JVM of the default size.
    bound, value = _BATCH_BYTES if spark.conf.isModifiable(_BATCH_BYTES[0]) else _BATCH_ROWS
    if spark.conf.get(bound, None) is None:
        spark.conf.set(bound, value)
    return spark.sparkContext.broadcast(_model(model).to_bytes())


def _code_column(
    images: Iterable[object], broadcast: "Broadcast[bytes]", emotions: bool
) -> tuple[pa.Array, pa.RecordBatch]:
    """Code images in a Spark task. Return the rows, and for each the position of its image."""
    from emotionet_udf.faces.detection import load_networks
    from emotionet_udf.spark.isolation import examine_guarded
    from emotionet_udf.spark.udfs import cached_model

    coder = Coder(cached_model(broadcast), emotions)
    load_networks()  # before anything forks

    found = (
        replace(examine_guarded(examine, _bytes_of(image)), labels={"source": source})
        for source, image in enumerate(images)
    )
    rows = [row for batch in coder.code(found) for row in batch]
    return pa.array([row["source"] for row in rows], pa.int64()), pa.RecordBatch.from_pylist(rows, coder.schema)


def _bytes_of(cell: object) -> bytes:
    if cell is not None and not isinstance(cell, bytes):
        raise UserError(f"annotate takes the bytes of an image, not a {type(cell).__name__}")
    return cell or b""


def _to_image(crop: Crop, width: int) -> Floats | None:
    """Return the matrix from a stored crop to its picture. Crops in lakes of format 1 do not tell it."""
    if crop.outline is None:
        return None
    origin, (across, down) = crop.outline[0], crop.outline[1] - crop.outline[0]
    turn = np.array([[across, down], [-down, across]]) * width / (across**2 + down**2)
    return np.column_stack([turn, -turn @ origin]).astype(np.float32)


def _landmarks(crop: Crop, to_image: Floats | None) -> Floats | None:
    return None if to_image is None else in_picture(crop.landmarks[None], to_image[None])[0]


def _with_crops(rows: pd.DataFrame, crops: Sequence[Crop | None]) -> pd.DataFrame:
    # Pillow decodes a crop only when it is used.
    images = _objects(crop and Image.open(io.BytesIO(crop.jpeg)) for crop in crops)
    return rows.assign(crop=images, mesh=_objects(crop and crop.landmarks for crop in crops))


def _objects(values: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def _encoded(image: Location | bytes | Pixels | Image.Image) -> bytes:
    if isinstance(image, str | os.PathLike):
        try:
            return read_file(Path(image).expanduser())
        except OSError as error:
            raise UserError(f"cannot read {image}: {error.strerror}") from None
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
            raise UserError(
                f"an image is uint8 of (height, width) or (height, width, 3), not {image.dtype} {image.shape}"
            )
        image = Image.fromarray(image)
    if isinstance(image, Image.Image):
        # Through a lossless file, so that the one decoder converts its colours.
        ImageOps.exif_transpose(image).save(file := io.BytesIO(), "TIFF", compression="raw")
        return file.getvalue()
    return bytes(image)


def _model(path: Location | None) -> Model:
    if path is None:
        return _loaded(None, 0)
    file = Path(path).expanduser().resolve()
    return _loaded(file, file.stat().st_mtime_ns if file.exists() else 0)


@lru_cache(maxsize=2)
def _loaded(path: Path | None, modified: int) -> Model:
    """Load a model once for many images, and again when it is retrained."""
    return Model.load(path)
