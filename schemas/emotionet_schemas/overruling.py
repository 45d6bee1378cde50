"""The views by which reviews overrule the model, in SQL that Spark and DuckDB both run."""

from collections.abc import Iterable

from emotionet_schemas.coding import EMOTION_COLUMNS, coded_aus
from emotionet_schemas.facs import BASIC_EMOTIONS, au_column
from emotionet_schemas.statuses import Verdict
from emotionet_schemas.tables import REVIEWS, annotations

SHOWN_MODEL = "(SELECT max(model_id) FROM current_model)"
_SAME_FACE = 0.4  # the least intersection over union of two detectors' boxes


def _shared(start: str, length: str) -> str:
    ends = f"least(a.{start} + a.{length}, r.{start} + r.{length})"
    return f"CAST(greatest(0, {ends} - greatest(a.{start}, r.{start})) AS DOUBLE)"


_BOTH = f"{_shared('x', 'width')} * {_shared('y', 'height')}"
_OVERLAP = f"{_BOTH} / greatest(1, a.width * a.height + r.width * r.height - {_BOTH})"
_NAMES = ", ".join(REVIEWS.names)

# Each coder's last word on a face, and on each question of an audit. Another detector may number the faces of an image
# differently, so a review goes to the face that best fills its box, and `face_id` is that face's of today.
_FACE_REVIEWS = f"""
    SELECT {_NAMES} FROM (
        SELECT *, row_number() OVER (PARTITION BY face_id, coder, audit ORDER BY sequence DESC) AS recency FROM (
            SELECT {", ".join(f"{'a' if name == 'face_id' else 'r'}.{name}" for name in REVIEWS.names)},
                row_number() OVER (PARTITION BY r.sequence ORDER BY {_OVERLAP} DESC, a.face_id) AS fit
            FROM reviews r JOIN annotations a ON a.image_id = r.image_id
            ANTI JOIN forgotten_images t ON t.image_id = r.image_id
            ANTI JOIN reviews u ON u.undoes = r.sequence AND u.coder = r.coder AND u.image_id = r.image_id
            WHERE r.undoes IS NULL AND a.model_id = {SHOWN_MODEL}
                AND {_OVERLAP} >= {_SAME_FACE}
        ) placed WHERE fit = 1
    ) said WHERE recency = 1 AND verdict <> '{Verdict.WITHDRAW}'
"""
_CURRENT_REVIEWS = f"""
    SELECT {_NAMES} FROM (
        SELECT *, row_number() OVER (PARTITION BY face_id ORDER BY sequence DESC) AS recency
        FROM face_reviews WHERE audit IS NULL
    ) said WHERE recency = 1
"""


def overruling(aus: Iterable[int], without_emotions: str, any_reviews: bool) -> dict[str, str]:
    """Return the views from `model_annotations` to `current_annotations`.

    `without_emotions` is a condition on the model's row `a`. Without `any_reviews`, there is no join to pay for.
    """
    if not any_reviews:
        return {
            "face_reviews": "SELECT * FROM reviews WHERE false",
            "current_reviews": "SELECT * FROM face_reviews",
            "current_annotations": "SELECT *, false AS reviewed FROM model_annotations",
        }
    known = coded_aus(aus)
    coders = _coders_columns(known)
    coders |= {name: f"CASE WHEN NOT ({without_emotions}) THEN {coders[name]} END" for name in EMOTION_COLUMNS}
    columns = (
        f"CASE WHEN r.face_id IS NULL THEN a.{name} ELSE {coders[name]} END AS {name}"
        if name in coders
        else f"a.{name}"
        for name in annotations(known).names
    )
    return {
        "face_reviews": _FACE_REVIEWS,
        "current_reviews": _CURRENT_REVIEWS,
        "current_annotations": f"""
            SELECT {", ".join(columns)}, r.face_id IS NOT NULL AS reviewed
            FROM model_annotations a LEFT JOIN current_reviews r ON r.face_id = a.face_id
            WHERE r.verdict IS DISTINCT FROM '{Verdict.REJECT}'
        """,
    }


def _coders_columns(aus: list[int]) -> dict[str, str]:
    """Return what stands in each column of a face that the review `r` accepts. What a person says is certain."""
    columns = {name: f"r.{name}" for name in ("aus", "hidden", "emotion", "emotions", "prototype", "basic_emotion")}
    for au in aus:
        name, present, level = au_column(au), f"array_contains(r.aus, {au})", f"r.levels[{au}]"
        columns[name] = level
        columns[f"{name}_prob"] = f"CAST(CASE WHEN {present} THEN 1 ELSE {level} END AS FLOAT)"
        columns[f"{name}_intensity"] = f"CAST({level} AS FLOAT)"
        columns[f"{name}_likelihood"] = f"CASE WHEN {present} THEN a.{name}_likelihood END"
    columns |= {f"{name}_prob": f"CAST(CAST(r.basic_emotion = '{name}' AS INT) AS FLOAT)" for name in BASIC_EMOTIONS}
    return columns | {"emotion_prob": "CAST(CASE WHEN r.emotion IS NOT NULL THEN 1 END AS FLOAT)", "drawing": "false"}
