"""From a face space to labels: the regions' projections, shared kernel centres, and each label's discriminant."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.features.space import FaceSpace
from emotionet_udf.imaging.picture import Floats
from emotionet_udf.recognition.discriminant import (
    ABSENT,
    UNGRADED,
    Discriminant,
    Levels,
    Reals,
    sigmoid,
    squared_distances,
)
from emotionet_udf.recognition.projection import Projection


@dataclass(frozen=True)
class Coding:
    """(faces, labels) arrays."""

    levels: Levels  # ABSENT, 1 to 5, or UNGRADED
    probs: Reals
    densities: Reals  # section 4.3: the log density in the nearest subclass of "present"
    likelihoods: Reals  # that, less the log density in "absent"

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.levels > ABSENT)


@dataclass(frozen=True)
class Recogniser:
    """With `nearest_mean`, eq. 17 decides presence. Otherwise the posterior does, so the two cannot disagree."""

    space: FaceSpace
    projections: list[Projection]
    centres: Reals
    discriminants: list[Discriminant]
    nearest_mean: bool = False

    def code(self, features: Floats) -> Coding:
        """Label (faces, space.size) features."""
        squares = squared_distances(np.hstack([project(features) for project in self.projections]), self.centres)
        shape = len(features), len(self.discriminants)
        coding = Coding(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape), np.zeros(shape))
        for label, discriminant in enumerate(self.discriminants):
            levels, points = discriminant.levels, discriminant.project(squares)
            log_odds, densities = discriminant.log_odds(points), discriminant.log_densities(points)
            present = levels[discriminant.nearest(points)] != ABSENT if self.nearest_mean else log_odds >= 0
            graded = (levels != ABSENT) & (levels != UNGRADED)
            nearest = discriminant.nearest(points, among=graded if graded.any() else levels != ABSENT)
            density = densities[np.arange(len(points)), nearest]
            coding.levels[:, label] = np.where(present, levels[nearest], ABSENT)
            coding.probs[:, label] = sigmoid(log_odds)
            coding.densities[:, label] = density
            coding.likelihoods[:, label] = density - densities[:, levels == ABSENT].max(axis=1)
        return coding
