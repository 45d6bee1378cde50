"""Turns a video's blocks into its rows: steadied in time, less the baseline, and with blinks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emotionet_schemas.facs import au_column
from emotionet_schemas.series import BLINKING, BOX, POSE, frame_columns
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import conformed
from emotionet_udf.faces import detection
from emotionet_udf.photos import Coder
from emotionet_udf.recognition.annotation import tabulate
from emotionet_udf.recognition.discriminant import sigmoid
from emotionet_udf.recognition.scores import Scores
from emotionet_udf.video import smoothing
from emotionet_udf.video.baseline import EYES_CLOSED, Baseline, less_rest, rests
from emotionet_udf.video.blocks import Arrays, Block, joined, taken
from emotionet_udf.video.tracks import linked

_CONTEXT_SECONDS = 2.5  # of the blocks before and after, which is more than any filter reaches
_DRAWING_SECONDS = 2.0  # a face does not turn into a drawing for a moment
_DECIMALS = 3  # finer digits are noise, and would double the size of a lake


def code(blocks: Callable[[], Iterable[Block]], coder: Coder, baseline: Baseline | None = None) -> Iterator[pa.Table]:
    """Yield the rows of each block, in `frame_columns`. With a baseline, `blocks` is called twice.

    Blocks that hold crops add the column `crop`.
    """
    shifts = rests(linked(blocks()), baseline, coder.model) if baseline else {}
    before, stream = None, itertools.chain(linked(blocks()), [None])
    for block, after in itertools.pairwise(stream):
        assert block is not None
        tables = [_faceless(block)]
        if block.faces:
            scores, blinks = _steadied(before, block, after, shifts, coder.model.aus)
            based = np.where(np.isin(block.faces["track"], list(shifts)), baseline.kind if baseline else "", "")
            tables += _faces(block, coder, scores, blinks, based)
        schema = frame_columns(coder.model.aus)
        schema = (
            schema.append(pa.field("crop", pa.binary())) if any("crop" in t.column_names for t in tables) else schema
        )
        rows = pa.concat_tables(conformed(table, schema) for table in tables if table.num_rows)
        yield rows.sort_by([("frame", "ascending"), ("face", "ascending")]).combine_chunks()
        before = block


def _steadied(
    before: Block | None, block: Block, after: Block | None, shifts: dict[int, Arrays], aus: Sequence[int]
) -> tuple[Arrays, NDArray[np.float32]]:
    """Return the steadied scores and the blinks of a block's faces, seen among the frames around them."""
    around = [each for each in (before, block, after) if each and each.faces]
    faces = joined({name: b.faces[name] for name in ("at", "track", "eye_opening")} for b in around)
    faces["seconds"] = np.concatenate([b.frames["seconds"][b.faces["at"] - b.first] for b in around])
    first, last = block.frames["seconds"][[0, -1]]
    near = (first - _CONTEXT_SECONDS <= faces["seconds"]) & (faces["seconds"] <= last + _CONTEXT_SECONDS)
    faces, scores = taken(faces, near), taken(joined(b.scores for b in around), near)
    blinks = np.empty_like(faces["eye_opening"])
    order = np.lexsort((faces["at"], faces["track"]))
    breaks = (np.diff(faces["track"][order]) != 0) | (np.diff(faces["at"][order]) != 1)
    for run in np.split(order, np.flatnonzero(breaks) + 1):
        step = float(np.median(np.diff(faces["seconds"][run]))) if len(run) > 1 else 0
        rate, own, track = 1 / step if step else 0, taken(scores, run), int(faces["track"][run[0]])
        drawing = smoothing.steadied(own.pop("drawing"), rate, _DRAWING_SECONDS, passes=1)
        own = {name: smoothing.steadied(values, rate) for name, values in own.items()} | {"drawing": drawing}
        for name, values in (less_rest(own, shifts[track]) if track in shifts else own).items():
            scores[name][run] = values
        closed = np.asarray((own["margins"][:, np.equal(aus, EYES_CLOSED)] >= 0).any(axis=1))
        blinks[run] = smoothing.blinks(faces["eye_opening"][run], closed, rate)
    inside = (block.first <= faces["at"]) & (faces["at"] < block.first + len(block.frames["frame"]))
    return taken(scores, inside), blinks[inside]


def _faces(
    block: Block, coder: Coder, scores: Arrays, blinks: NDArray[np.float32], based: NDArray[Any]
) -> list[pa.Table]:
    """Return the rows of the faces that are photographed, and of those that are drawn."""
    faces, scores = block.faces, {name: values.astype(np.float64) for name, values in scores.items()}
    thresholds = scores["log_odds"] - scores.pop("margins")
    coded = tabulate(coder.model, Scores(thresholds=thresholds, **scores), coder.emotions)
    columns = dict(zip(coded.column_names, coded.columns, strict=True))
    for au, raw in zip(coder.model.aus, sigmoid(block.scores["log_odds"]).T.astype(np.float32), strict=True):
        name = f"{au_column(au)}_prob"
        columns[name] = pa.array(raw, mask=columns[name].is_null().to_numpy())
    unseen = np.array(["eyes" in (parts or ()) for parts in coded["hidden"].to_pylist()])
    points = faces["landmarks"].transpose(0, 2, 1).reshape(len(blinks), -1).round(1)
    columns |= {
        BLINKING: pa.array((blinks > 0).astype(np.int32), mask=unseen | np.isnan(blinks)),
        f"{BLINKING}_intensity": pa.array(blinks, mask=unseen | np.isnan(blinks)),
        "eye_opening": pa.array(faces["eye_opening"], mask=unseen),
        "mesh_score": pa.array(faces["mesh_score"]),
        "baseline": pa.array(based, pa.string(), mask=based == ""),
    }
    columns = {n: pc.round(c, _DECIMALS) if c.type == pa.float32() else c for n, c in columns.items()}
    columns["landmarks"] = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
    columns |= {"crop": pa.array(faces["crop"].tolist(), pa.binary())} if "crop" in faces else {}
    place = _moments(block, faces["at"] - block.first) | {"face": faces["track"]}
    place |= dict(zip(BOX, faces["box"].T, strict=True)) | dict(zip(POSE, faces["pose"].T.round(1), strict=True))
    drawn = coded["drawing"].to_numpy()
    return [
        _with_status(pa.table(place | columns).filter(~drawn), Status.ANNOTATED, None),
        _with_status(pa.table(place).filter(drawn), Status.DRAWING, "the face does not look filmed"),
    ]


def _faceless(block: Block) -> pa.Table:
    empty = np.setdiff1d(np.arange(len(block.frames["frame"])), block.faces.get("at", np.empty(0)) - block.first)
    return _with_status(pa.table(_moments(block, empty)), Status.NO_FACE, detection.NO_FACE)


def _moments(block: Block, rows: NDArray[np.intp]) -> Arrays:
    frames = taken(block.frames, rows)
    width, height = frames["size"].T
    return {
        "frame": frames["frame"],
        "seconds": frames["seconds"].round(4),
        "frame_width": width,
        "frame_height": height,
    }


def _with_status(rows: pa.Table, status: Status, detail: str | None) -> pa.Table:
    for name, value in (("status", status.value), ("detail", detail)):
        rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), rows.num_rows))
    return rows
