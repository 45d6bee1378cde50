"""A video's rows in the columns, units and signs of the CSV that OpenFace 2 writes for a video."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emotionet_schemas.facs import BLINK, au_column
from emotionet_schemas.series import OPENFACE_AUS, OPENFACE_GRADED, POSE
from emotionet_schemas.statuses import Status
from emotionet_udf.video.episodes import UNKNOWN, numbers, states
from emotionet_udf.video.landmarks import POINTS

Reals = NDArray[np.float64]

_EYES_APART = 63.0  # millimetres between an average adult's pupils
_RIGHT_EYE, _LEFT_EYE = [36, 39], [42, 45]


def schema(aus: Collection[int]) -> pa.Schema:
    """Return the columns under a model that knows these AUs."""
    known = {*aus, BLINK}
    reals = [f"pose_{kind}{axis}" for kind in "TR" for axis in "xyz"]
    reals += [f"{axis}_{point}" for axis in "xy" for point in range(POINTS)]
    reals += [f"AU{au:02d}_r" for au in OPENFACE_GRADED if au in known]
    return pa.schema(
        [
            *[("frame", pa.int32()), ("face_id", pa.int32()), ("timestamp", pa.float64())],
            *[("confidence", pa.float64()), ("success", pa.int32())],
            *((name, pa.float64()) for name in reals),
            *((f"AU{au:02d}_c", pa.int32()) for au in OPENFACE_AUS if au in known),
        ]
    )


def converted(rows: pa.Table, aus: Collection[int]) -> pa.RecordBatch:
    """Return rows of `frame_columns` in `schema(aus)`. As in OpenFace, a frame without a face has `success` 0."""
    seen = rows["status"].to_numpy() == Status.ANNOTATED
    faces, wanted = rows.filter(seen), schema(aus)
    points = faces["landmarks"].combine_chunks().flatten().to_numpy().astype(np.float64).reshape(-1, 2, POINTS)
    points = points - 0.5  # OpenFace puts whole numbers at the centres of pixels
    place, rotation = _head(faces, points)
    measured = {"confidence": numbers(faces, "mesh_score").round(2), "success": np.ones(len(faces))}
    for at, axis in enumerate("xyz"):
        measured |= {f"pose_T{axis}": place[:, at].round(1), f"pose_R{axis}": rotation[:, at].round(3)}
    for at, axis in enumerate("xy"):
        measured |= {f"{axis}_{point}": values for point, values in enumerate(points[:, at].round(1).T)}
    for au in {*aus, BLINK} & set(OPENFACE_AUS):
        shown = states(faces, au)
        measured[f"AU{au:02d}_c"] = np.where(shown == UNKNOWN, np.nan, shown)
        measured[f"AU{au:02d}_r"] = numbers(faces, f"{au_column(au)}_intensity").round(2)
    columns = [
        pa.array(rows["frame"].to_numpy() + 1, pa.int32()),
        rows["face"].fill_null(0).combine_chunks(),
        pa.array(rows["seconds"].to_numpy().round(3)),
    ]
    for field in list(wanted)[len(columns) :]:
        values = np.zeros(len(rows))
        values[seen] = measured[field.name] + 0.0  # never "-0"
        columns.append(pa.array(values, from_pandas=True).cast(field.type))
    return pa.record_batch(columns, schema=wanted)


def _head(faces: pa.Table, points: Reals) -> tuple[Reals, Reals]:
    """Return (faces, 3) millimetres and radians, on the camera's axes: x to the right, y down and z away from it."""
    if not len(faces):
        return np.empty((0, 3)), np.empty((0, 3))
    from scipy.spatial.transform import Rotation  # slow to import, and photos have no need of it

    yaw, pitch, roll = (np.radians(numbers(faces, name)) for name in POSE)
    size = np.column_stack([numbers(faces, "frame_width"), numbers(faces, "frame_height")])
    focus = size @ [250 / 640, 250 / 480]  # OpenFace's guess at the focal length, in pixels
    apart = np.linalg.norm((points[:, :, _LEFT_EYE] - points[:, :, _RIGHT_EYE]).mean(axis=2), axis=1) / np.cos(yaw)
    ray = np.column_stack([(points.mean(axis=2) - size / 2) / focus[:, None], np.ones(len(faces))])
    # Our angles are those of the face to the line of sight, and OpenFace's are to the camera's axis.
    aside = np.column_stack([np.arctan(ray[:, 0]), -np.arctan2(ray[:, 1], np.hypot(ray[:, 0], 1))])
    turn = Rotation.from_euler("YX", aside) * Rotation.from_euler("ZYX", np.column_stack([roll, -yaw, -pitch]))
    return ray * (focus * _EYES_APART / apart)[:, None], turn.as_euler("XYZ")
