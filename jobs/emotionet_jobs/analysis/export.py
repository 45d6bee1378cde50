"""Exports the faces that match a query: as crops, as a manifest without pixels, or in OpenFace's columns."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from emotionet_jobs.analysis.query import Matches
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.terminal import formats, progress
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, au_column
from emotionet_schemas.tables import POINTER
from emotionet_schemas.views import CREDIT
from emotionet_udf.faces.face import Crop

# OpenFace has no AU 24, and its AU 45 is a blink, which is not AU 43.
OPENFACE_AUS = tuple(au for au in AUS if au not in (24, 43))

_CROP_FILE = "'crops/' || left(face_id, 2) || '/' || face_id || '.jpg' AS image"
_LABELS = ", ".join(["face_id", "emotion", *map(au_column, AUS)])
_OPENFACE = ", ".join(
    [
        "url AS image, face_id, e.image_id",
        *(f"{au_column(au)} AS AU{au:02d}_r" for au in OPENFACE_AUS),
        *(
            f"CASE WHEN {au_column(au)}_prob IS NOT NULL THEN list_contains(aus, {au})::INT END AS AU{au:02d}_c"
            for au in OPENFACE_AUS
        ),
    ]
)


def export(out: Path, lake: Lake, matches: Matches, kind: str, limit: int | None, test_share: float, seed: int) -> None:
    """Fill a new or empty folder, once all is written. `kind` is crops, manifest or openface."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} already exists: name a new or empty folder")
    if not 0 <= test_share <= 1:
        raise UserError(f"--test-share takes a share from 0 to 1, not {test_share:g}")
    # By a hash of the image, so that its faces stay together, and on the same side as the lake grows.
    split = f"""CASE WHEN md5_number_upper('{seed}' || e.image_id) % 1000000 < {round(test_share * 1_000_000)}
        THEN 'test' ELSE 'train' END AS split"""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        folder = Path(scratch) / "export"
        folder.mkdir()
        if kind == "crops":
            rows = matches.rows(f"{_CROP_FILE}, e.image_id AS subject, {split}, {_LABELS}", limit, crops=True)
            labels = pa.schema(field for field in rows.schema if field.name not in POINTER.names)
            total = min(matches.count, limit or matches.count)
            _write_csv(folder / "labels.csv", labels, _saving_crops(rows, lake, folder, total))
            name, columns = "credits.csv", f"{_CROP_FILE}, url, {', '.join(CREDIT)}"
        else:
            name, columns = f"{kind}.csv", f"{_OPENFACE if kind == 'openface' else 'e.*'}, {split}"
        rows = matches.rows(columns, limit)
        _write_csv(folder / name, rows.schema, rows)
        out.mkdir(exist_ok=True)  # an empty folder that was given may be the user's working directory
        for path in sorted(folder.iterdir(), key=Path.is_file):
            path.rename(out / path.name)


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
