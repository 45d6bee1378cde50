"""Turns what a model says of faces into rows of `emotionet_schemas.coding`."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emotionet_schemas.coding import coding
from emotionet_schemas.facs import PARTS, au_column
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition import emotions as naming
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels, Reals, sigmoid
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.scores import Scores, score

_BATCH = 128
_columns_of = cache(coding)


def annotate(model: Model, crops: Sequence[Crop], emotions: bool = True) -> pa.Table:
    """Return one row for each crop. Whatever the model cannot say is null."""
    batches = (crops[start : start + _BATCH] for start in range(0, len(crops), _BATCH))
    tables = [tabulate(model, score(model, batch), emotions) for batch in batches]
    return pa.concat_tables(tables or [_columns_of(model.aus).empty_table()])


def tabulate(model: Model, scores: Scores, emotions: bool = True) -> pa.Table:
    """Name the AUs, hidden parts and emotions of scores, which may have been smoothed or shifted."""
    hidden = scores.hidden >= 0
    needs = np.array([[au in PARTS[part] for au in model.aus] for part in model.parts], bool)
    unseen = hidden @ needs.reshape(len(model.parts), len(model.aus))
    present, probs = (scores.log_odds >= scores.thresholds) & ~unseen, sigmoid(scores.log_odds)
    grades = np.nan_to_num(np.rint(scores.grades.clip(1, 5)), nan=UNGRADED)
    levels = np.select([unseen, present], [UNCODED, grades], ABSENT).astype(np.int32)
    intensities = (probs * scores.grades).clip(0, 5)
    columns: dict[str, Any] = {"aus": _chosen(model.aus, present), "drawing": scores.drawing[:, 0] >= 0}
    if model.parts:
        columns["hidden"] = _chosen(model.parts, hidden)
    for at, name in enumerate(map(au_column, model.aus)):
        columns[name] = pa.array(levels[:, at], mask=unseen[:, at] | (levels[:, at] == UNGRADED))
        columns[f"{name}_prob"] = _reals(probs[:, at], unseen[:, at])
        columns[f"{name}_likelihood"] = _reals(scores.likelihoods[:, at], ~present[:, at])
        columns[f"{name}_intensity"] = _reals(intensities[:, at], unseen[:, at])
    if emotions:
        columns |= _emotions(model, scores, levels, probs, _chosen(model.parts, hidden))
    schema = _columns_of(model.aus)
    return pa.table(
        [columns[f.name] if f.name in columns else pa.nulls(len(probs), f.type) for f in schema], schema=schema
    )


def _emotions(model: Model, scores: Scores, levels: Levels, probs: Reals, hidden: list[list[str]]) -> dict[str, Any]:
    named = prototypes = naming.categorise(model.aus, levels, probs)
    columns: dict[str, Any] = {
        "prototype": [one.name for one in prototypes],
        "emotions": [one.matches for one in named],
    }
    if model.looks:
        impressions = naming.impressions(model.looks, scores.looks, hidden)
        named = list(map(naming.as_viewed, impressions, prototypes))
        columns["basic_emotion"] = [impression.basic for impression in impressions]
        columns |= {f"{name}_prob": [one.probs.get(name) for one in impressions] for name in model.looks}
    return columns | {"emotion": [one.name for one in named], "emotion_prob": [one.support for one in named]}


def _chosen(names: Sequence[Any], masks: NDArray[np.bool_]) -> list[list[Any]]:
    return [list(itertools.compress(names, mask)) for mask in masks.tolist()]


def _reals(values: Reals, null: NDArray[np.bool_]) -> pa.Array:
    return pa.array(values.astype(np.float32), mask=null | np.isnan(values))
