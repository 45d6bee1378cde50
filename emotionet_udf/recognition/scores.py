"""What a model sees in faces, as real numbers, before anything is named. A video smooths these over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emotionet_schemas.facs import au_column
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.discriminant import Reals, sigmoid
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.visibility import out_of_sight

_MASK_ALLOWANCE = 4  # log odds: a plain mask is as flat as a drawing


@dataclass(frozen=True)
class Scores:
    """Each array has a row for each face. Its width depends on the model alone, and may be 0."""

    # For each of `model.aus`, as in `Evidence`. An AU is present where its log odds reach its threshold.
    log_odds: Reals
    thresholds: Reals
    grades: Reals
    likelihoods: Reals
    # Log odds: that a viewer sees each of `model.looks`; that each of `model.parts` is hidden; of a drawing.
    looks: Reals
    hidden: Reals
    drawing: Reals


def score(model: Model, crops: Sequence[Crop]) -> Scores:
    """Score one face or more. Memory grows by about 0.2 MB with each, so give a few hundred at most."""
    greys = [crop.grey() for crop in crops]
    spaces = {recogniser.space for recogniser in (model.recogniser, model.screen, model.cover) if recogniser}
    features = {space: space.describe(crops, greys) for space in spaces}
    opinion = model.network(greys) if model.network else None
    evidence, count = model.recogniser.weigh(features[model.recogniser.space], opinion), len(model.aus)
    drawing = model.screen.weigh(features[model.screen.space], opinion).log_odds
    hidden = np.zeros((len(crops), 0))
    if model.cover:
        covered = model.cover.weigh(features[model.cover.space], opinion).log_odds
        hidden = np.maximum(covered, out_of_sight(crops))
        drawing = drawing - _MASK_ALLOWANCE * sigmoid(covered[:, [model.parts.index("mouth")]])
    log_odds, thresholds, grades, _, likelihoods = (values[:, :count] for values in evidence)
    return Scores(log_odds, thresholds, grades, likelihoods, evidence.log_odds[:, count:], hidden, drawing)


def densities(model: Model, crops: Sequence[Crop]) -> dict[str, Reals]:
    """Return, as columns such as `au12_density`, what the paper ranks detections by. Only an evaluation asks."""
    alone = replace(model.recogniser, blends={})
    values = alone.weigh(alone.space.describe(crops)).densities
    return {f"{au_column(au)}_density": values[:, at] for at, au in enumerate(model.aus)}
