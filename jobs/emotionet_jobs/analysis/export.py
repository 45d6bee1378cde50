"""Exports the faces that match a query: as crops, as a manifest without pixels, or in OpenFace's columns."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from emotionet_jobs.analysis.query import Matches
from emotionet_jobs.analysis.video_export import export_videos
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.terminal import formats, progress
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, BLINK, au_column
from emotionet_schemas.series import OPENFACE_AUS, OPENFACE_GRADED
from emotionet_schemas.tables import POINTER
from emotionet_schemas.views import CREDIT
from emotionet_udf.faces.face import Crop

_OPENFACE_GRADED, _OPENFACE_AUS = ([au for au in aus if au != BLINK] for aus in (OPENFACE_GRADED, OPENFACE_AUS))
_SUBJECT = "coalesce(e.participant, e.image_id)"

_CROP_FILE = "'crops/' || left(face_id, 2) || '/' || face_id || '.jpg' AS image"


def export(
    out: Path,
    lake: Lake,
    matches: Matches,
    kind: str,
    limit: int | None,
    test_share: float,
    seed: int,
    videos: pa.Table | None = None,
) -> None:
    """Fill a new or empty folder, once all is written. `kind` is crops, manifest or openface.

    `videos` are rows of that view, to be written as OpenFace does.
    """
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} already exists: name a new or empty folder")
    if not 0 <= test_share <= 1:
        raise UserError(f"--test-share takes a share from 0 to 1, not {test_share:g}")
    # By a hash, so that an image's or a participant's faces stay together, and on the same side as the lake grows.
    split = f"""CASE WHEN md5_number_upper('{seed}' || {_SUBJECT}) % 1000000 < {round(test_share * 1_000_000)}
        THEN 'test' ELSE 'train' END AS split"""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        folder = Path(scratch) / "export"
        folder.mkdir()
        if kind == "crops":
            rows = matches.rows(
                f"{_CROP_FILE}, {_SUBJECT} AS subject, {split}, {_labels(matches.model.aus)}", limit, crops=True
            )
            labels = pa.schema(field for field in rows.schema if field.name not in POINTER.names)
            total = min(matches.count, limit or matches.count)
            _write_csv(folder / "labels.csv", labels, _saving_crops(rows, lake, folder, total))
            name, columns = "credits.csv", f"{_CROP_FILE}, url, {', '.join(CREDIT)}"
        else:
            name, columns = f"{kind}.csv", f"{_openface() if kind == 'openface' else 'e.*'}, {split}"
        if matches.count or not videos:
            rows = matches.rows(columns, limit)
            _write_csv(folder / name, rows.schema, rows)
        if videos:
            export_videos(folder, lake, videos)
        out.mkdir(exist_ok=True)  # an empty folder that was given may be the user's working directory
        for path in sorted(folder.iterdir(), key=Path.is_file):
            path.rename(out / path.name)


def _labels(aus: Sequence[int]) -> str:
    """Return the columns as `train` reads them: yes is present but not graded, and an empty AU is not coded."""
    names = {au: au_column(au) for au in coded_aus(aus)}
    return ", ".join(
        [
            "face_id, emotion",
            *(
                f"coalesce({name}::TEXT, if(list_contains(aus, {au}), 'yes', NULL)) AS {name}"
                for au, name in names.items()
            ),
            "CASE WHEN hidden IS NULL THEN 'NA' ELSE coalesce(array_to_string(hidden, ' '), '') END AS hidden",
            "basic_emotion AS looks, model_id, prototype, basic_emotion",
            *(f"{name}_prob" for name in BASIC_EMOTIONS),
            *(f"{au_column(au)}_intensity" for au in aus),
        ]
    )


def _openface() -> str:
    graded = (f"coalesce({au_column(au)}_intensity, {au_column(au)}) AS AU{au:02d}_r" for au in _OPENFACE_GRADED)
    present = (
        f"CASE WHEN {au_column(au)}_prob IS NOT NULL THEN list_contains(aus, {au})::INT END AS AU{au:02d}_c"
        for au in _OPENFACE_AUS
    )
    return ", ".join(["url AS image, face_id, e.image_id", *graded, *present])


def _saving_crops(rows: pa.RecordBatchReader, lake: Lake, folder: Path, total: int) -> Iterator[pa.RecordBatch]:
    """Pass rows on once their crops are saved. A crop was encoded from pixels, so it holds no EXIF."""
    done = 0
    with PackReader(lake) as packs, progress.bar("Exporting", total) as update:
        for batch in rows:
            for row in batch.select(["image", *POINTER.names]).sort_by("pack").to_pylist():
                path = folder / row["image"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(Crop.from_bytes(packs.read(row)).jpeg)
            update(done := done + batch.num_rows)
            yield batch.drop_columns(POINTER.names)


def _write_csv(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(formats.formatted(schema, batches, "csv"))
