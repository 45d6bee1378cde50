"""What a model sees in faces, as real numbers, before anything is named. A video smooths these over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emotionet_schemas.facs import au_column
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.picture import Pixels
from emotionet_udf.recognition.correction import shifts
from emotionet_udf.recognition.discriminant import Reals
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.recogniser import Evidence
from emotionet_udf.recognition.visibility import out_of_sight

_DOUBTFUL = -3, 5  # the screen's log odds between which a second look is worth its cost
_COUNTED_TWICE = -4  # both know how rare drawings are, so the sum of their log odds holds this prior twice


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
    spaces = {
        recogniser.space for recogniser in (model.recogniser, *model.added, model.screen, model.cover) if recogniser
    }
    features = {space: space.describe(crops, greys) for space in spaces}
    opinion = model.network(greys) if model.network else None
    places = model.recogniser.place(features[model.recogniser.space])
    added = (own.weigh(features[own.space], opinion) for own in model.added)
    evidence, count = _joined(model, [model.recogniser.weigh_places(places, opinion), *added]), len(model.aus)
    drawing = _looked_again(model, greys, model.screen.weigh(features[model.screen.space], opinion).log_odds)
    hidden = np.zeros((len(crops), 0))
    if model.cover:
        covered = model.cover.weigh(features[model.cover.space], opinion).log_odds
        hidden = np.maximum(covered, out_of_sight(crops))
    log_odds, thresholds, grades, _, likelihoods = (values[:, :count] for values in evidence)
    moved, regraded = shifts(model.corrections, places, model.outputs)
    of_aus, of_looks, of_parts, of_drawing = np.hsplit(moved, [count, len(model.labels), -1])
    grades, looks = (grades + regraded[:, :count]).clip(1, 5), evidence.log_odds[:, count:] + of_looks
    return Scores(
        log_odds + of_aus, thresholds, grades, likelihoods + of_aus, looks, hidden + of_parts, drawing + of_drawing
    )


def densities(model: Model, crops: Sequence[Crop]) -> dict[str, Reals]:
    """Return, as columns such as `au12_density`, what the paper ranks detections by. Only an evaluation asks."""
    features = model.recogniser.space.describe(crops)
    alone = [replace(own, blends={}).weigh(features) for own in (model.recogniser, *model.added)]
    values = _joined(model, alone).densities
    return {f"{au_column(au)}_density": values[:, at] for at, au in enumerate(model.aus)}


def _looked_again(model: Model, greys: Sequence[Pixels], drawing: Reals) -> Reals:
    """Return the screen's (faces, 1) log odds, with those of the network's second look where they leave a doubt."""
    if not (model.screen.blends and model.network and (look := model.network.second_look)):
        return drawing
    low, high = _DOUBTFUL
    more = [
        [look(grey) - _COUNTED_TWICE if low < odds < high else 0] for grey, (odds,) in zip(greys, drawing, strict=True)
    ]
    return np.asarray(drawing + more)


def _joined(model: Model, parts: Sequence[Evidence]) -> Evidence:
    """Put the evidence of a model's recognisers in the order of its labels."""
    labels = [label for own in (model.recogniser, *model.added) for label in own.labels]
    return Evidence(*np.concatenate(parts, axis=2)[:, :, [labels.index(label) for label in model.labels]])
