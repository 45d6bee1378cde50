"""A lake's reviews as labels. Their faces come from the stored crops, so neither Spark nor an original is needed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import FOUND, Encoder, described
from emotionet_jobs.training.labels import Sample
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS
from emotionet_schemas.statuses import Verdict
from emotionet_schemas.tables import POINTER
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED
from emotionet_udf.recognition.emotions import HALVES

_AT_ONCE = 500
# An audit's question goes by the majority of its coders. A rejected face may be anything, so it teaches nothing.
_FACES = f"""
    WITH votes AS (
        SELECT face_id, audit, sum(CASE verdict WHEN '{Verdict.YES}' THEN 1 WHEN '{Verdict.NO}' THEN -1 END) AS lead
        FROM face_reviews GROUP BY ALL HAVING lead <> 0
    ),
    answers AS (SELECT face_id, list((audit, lead > 0) ORDER BY audit) AS answers FROM votes GROUP BY face_id)
    SELECT a.face_id, a.image_id, {", ".join(f"a.{name}" for name in POINTER.names)}, a.yaw, a.width, y.participant,
        r.face_id IS NOT NULL AS accepted, r.aus, r.levels, r.hidden, r.emotion, r.basic_emotion,
        [answer[1] FOR answer IN answers IF answer[2]] AS confirmed,
        [answer[1] FOR answer IN answers IF NOT answer[2]] AS denied
    FROM model_annotations a LEFT JOIN current_reviews r USING (face_id) LEFT JOIN answers USING (face_id)
    LEFT JOIN image_study y ON y.image_id = a.image_id
    WHERE r.verdict = '{Verdict.ACCEPT}' OR r.verdict IS NULL AND answers IS NOT NULL ORDER BY a.face_id
"""

Row = Mapping[str, Any]


class Reviewed:
    """The faces that coders have accepted, or answered an audit's question about. A sample's path is its face's id."""

    def __init__(self, lake: Lake, least_intensity: int = 1) -> None:
        self._lake = lake
        with shortcuts.connect(lake) as connection:
            shortcuts.hold_reviews(connection)
            self._faces = {face["face_id"]: face for face in connection.sql(_FACES).to_arrow_table().to_pylist()}
        if not self._faces:
            raise UserError(f"no face of {lake.location} has been accepted or audited: `emotionet serve` is for that")
        self.samples = [_sample(face, least_intensity) for face in self._faces.values()]
        self.accepted = sum(face["accepted"] for face in self._faces.values())

    def find(self, samples: Sequence[Sample], encode: Encoder, augment: bool) -> Iterator[pa.Table]:
        with PackReader(self._lake) as packs, progress.bar("describing faces", len(samples)) as update:
            for start in range(0, len(samples), _AT_ONCE):
                rows: list[Row] = []
                for at, sample in enumerate(samples[start : start + _AT_ONCE], start):
                    face = self._faces[sample.path]
                    # An image's id and its digest are both the start of its SHA-256.
                    known = {"sample": at, "digest": bytes.fromhex(face["image_id"])[:8]}
                    known |= {"yaw": face["yaw"], "size": face["width"]}
                    rows += described(known, Crop.from_bytes(packs.read(face)), encode, augment)
                    update(at + 1)
                yield pa.Table.from_pylist(rows, FOUND)


def _sample(face: Row, least_intensity: int) -> Sample:
    """An accepted face has the labels that the views show. Audits fill in what those leave open."""
    confirmed, denied = face["confirmed"] or (), face["denied"] or ()
    levels = _aus(denied, ABSENT) | _aus(confirmed, UNGRADED)
    levels |= dict.fromkeys(face["aus"] or (), UNGRADED) | dict(face["levels"] or ())
    named = [name for name in confirmed if name in HALVES or name in BASIC_EMOTIONS]
    # Null may only mean that the model was unsure, or that no row of Table 1 fitted.
    emotion = face["emotion"] or next(iter(named), None)
    halves = HALVES.get(emotion, (emotion,)) if emotion else ()
    return Sample(
        face["face_id"],
        face["participant"] or face["image_id"],
        "reviews",
        {au: ABSENT if level < least_intensity else level for au, level in levels.items()},
        photo=True if face["accepted"] else None,
        hidden=None if face["hidden"] is None else tuple(face["hidden"]),
        looks=tuple(sorted(halves, key=lambda half: half != face["basic_emotion"])),
        unlike=tuple(name for name in denied if name in BASIC_EMOTIONS),
    )


def _aus(questions: Sequence[str], level: int) -> dict[int, int]:
    return {int(digits): level for question in questions if (digits := question.removeprefix("au")).isdigit()}
