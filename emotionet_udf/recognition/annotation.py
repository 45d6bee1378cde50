"""Turns what a model says of faces into rows of `emotionet_schemas.coding`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from emotionet_schemas.coding import coding as columns_of
from emotionet_schemas.facs import au_column
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.discriminant import UNGRADED
from emotionet_udf.recognition.emotions import categorise
from emotionet_udf.recognition.model import Model

_BATCH = 128


def annotate(model: Model, crops: Sequence[Crop], emotions: bool = True) -> pa.Table:
    """Return one row for each crop. Whatever the model cannot say is null."""
    batches = [_batch(model, crops[start : start + _BATCH], emotions) for start in range(0, len(crops), _BATCH)]
    return pa.Table.from_batches(batches, columns_of(model.aus))


def _batch(model: Model, crops: Sequence[Crop], emotions: bool) -> pa.RecordBatch:
    features = {space: space.describe(crops) for space in {model.recogniser.space, model.screen.space}}
    coding = model.recogniser.code(features[model.recogniser.space])
    present = coding.present
    columns: dict[str, Any] = {
        "aus": [list(itertools.compress(model.aus, row)) for row in present.tolist()],
        "drawing": model.screen.code(features[model.screen.space]).present[:, 0],
    }
    for at, name in enumerate(map(au_column, model.aus)):
        columns[name] = pa.array(coding.levels[:, at], mask=coding.levels[:, at] == UNGRADED)
        columns[f"{name}_prob"] = coding.probs[:, at].astype(np.float32)
        columns[f"{name}_likelihood"] = pa.array(coding.likelihoods[:, at].astype(np.float32), mask=~present[:, at])
    if emotions:
        named = categorise(model.aus, coding.levels, coding.probs)
        columns |= dict(zip(("emotion", "emotion_prob", "emotions"), zip(*named, strict=True), strict=True))
    return pa.record_batch(
        [columns.get(f.name, pa.nulls(len(crops), f.type)) for f in columns_of(model.aus)], schema=columns_of(model.aus)
    )
