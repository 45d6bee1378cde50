"""The layouts for one's own work: crops with labels, a manifest without pixels, and OpenFace's columns."""

from collections.abc import Sequence

import pyarrow as pa

from emotionet_jobs.analysis.export.layout import Layout
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.facs import BASIC_EMOTIONS, BLINK, au_column
from emotionet_schemas.series import OPENFACE_AUS, OPENFACE_GRADED
from emotionet_schemas.views import CREDIT

SUBJECT = "coalesce(participant, image_id)"  # all that is known of who a face is

_OPENFACE_GRADED, _OPENFACE_AUS = ([au for au in aus if au != BLINK] for aus in (OPENFACE_GRADED, OPENFACE_AUS))
_CROP_FILE = "'crops/' || left(face_id, 2) || '/' || face_id || '.jpg' AS image"


class Crops(Layout):
    def write(self, faces: pa.Table) -> None:
        labels = self.select(faces, f"{_CROP_FILE}, {SUBJECT} AS subject, split, {_labels(self.aus)}")
        paths = [self.folder / name for name in labels["image"].to_pylist()]
        for folder in {path.parent for path in paths}:
            folder.mkdir(parents=True, exist_ok=True)
        for path, crop in zip(paths, self.crops(faces), strict=True):
            path.write_bytes(crop.jpeg)
        self.append_csv("labels.csv", labels)
        self.append_csv("credits.csv", self.select(faces, f"{_CROP_FILE}, url, {', '.join(CREDIT)}"))


class Manifest(Layout):
    needs_crops = False

    def write(self, faces: pa.Table) -> None:
        self.append_csv("manifest.csv", faces)


class OpenFace(Layout):
    needs_crops = False

    def write(self, faces: pa.Table) -> None:
        graded = (f"coalesce({au_column(au)}_intensity, {au_column(au)}) AS AU{au:02d}_r" for au in _OPENFACE_GRADED)
        present = (
            f"CASE WHEN {au_column(au)}_prob IS NOT NULL THEN list_contains(aus, {au})::INT END AS AU{au:02d}_c"
            for au in _OPENFACE_AUS
        )
        columns = ["url AS image, face_id, image_id", *graded, *present, "split, reviewed"]
        self.append_csv("openface.csv", self.select(faces, ", ".join(columns)))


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
            "basic_emotion AS looks, if(reviewed, NULL, model_id) AS model_id, prototype, basic_emotion",
            *(f"{name}_prob" for name in BASIC_EMOTIONS),
            *(f"{au_column(au)}_intensity" for au in aus),
            "reviewed",
        ]
    )
