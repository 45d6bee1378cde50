"""The columns in which a video is coded. docs/tables.md describes each."""

from collections.abc import Iterable

import pyarrow as pa

from emotionet_schemas.coding import coding
from emotionet_schemas.facs import BLINK, au_column

_TEXT, _INT, _REAL, _SECONDS = pa.string(), pa.int32(), pa.float32(), pa.float64()

BOX = ("x", "y", "width", "height")
POSE = ("yaw", "pitch", "roll")
BLINKING = au_column(BLINK)
# The AUs that OpenFace gives an intensity, and those that it detects.
OPENFACE_GRADED = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 20, 23, 25, 26, BLINK)
OPENFACE_AUS = tuple(sorted((*OPENFACE_GRADED, 28)))
# What OpenFace's columns are worked out from. `inspect` prints the rest.
GEOMETRY = ("landmarks", "frame_width", "frame_height")


def frame_columns(aus: Iterable[int] = ()) -> pa.Schema:
    """Return the columns of a face in a frame, or of a frame without any, under a model that knows these AUs."""
    return pa.schema(
        [
            *[("frame", _INT), ("seconds", _SECONDS), ("status", _TEXT), ("detail", _TEXT), ("face", _INT)],
            *((name, _INT) for name in BOX),
            *((name, _REAL) for name in POSE),
            *(field for field in coding(aus) if field.name != "drawing"),
            *[(BLINKING, _INT), (f"{BLINKING}_intensity", _REAL), ("eye_opening", _REAL), ("mesh_score", _REAL)],
            ("baseline", _TEXT),
            *[("landmarks", pa.list_(_REAL)), ("frame_width", _INT), ("frame_height", _INT)],
        ]
    )


EPISODE = pa.schema(
    [
        *((name, _INT) for name in ("face", "au", "onset_frame", "apex_frame", "offset_frame")),
        *((name, _SECONDS) for name in ("onset_seconds", "apex_seconds", "offset_seconds")),
        ("peak", _REAL),
        *((name, pa.bool_()) for name in ("onset_seen", "offset_seen")),
    ]
)
