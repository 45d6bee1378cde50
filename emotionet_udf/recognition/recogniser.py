"""From a face space to scores: the regions' projections, shared kernel centres, and each label's discriminant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emotionet_udf.features.network import Opinion
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.imaging.picture import Floats
from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED, Discriminant, Reals, sigmoid, squared_distances
from emotionet_udf.recognition.projection import Projection


class Evidence(NamedTuple):
    """(faces, labels) arrays."""

    log_odds: Reals
    thresholds: Reals  # the log odds from which a label is present: 0, except under the rule of the nearest mean
    grades: Reals  # the intensity from 1 to 5, supposing that the label is present; NaN if none was learnt
    densities: Reals  # section 4.3: the log density in the nearest subclass of "present"
    likelihoods: Reals  # that, less the log density in "absent"; in a blend, the log odds less the prior's


class Blend(NamedTuple):
    """How the network's opinion of one label joins KSDA's. The first three make the log odds, the others the grade."""

    own: float
    network: float
    bias: float
    network_grade: float
    grade_bias: float

    def apply(self, discriminant: Discriminant, own: Evidence, log_odds: Reals, grades: Reals) -> Evidence:
        log_odds = self.own * own.log_odds + self.network * log_odds + self.bias
        grades = own.grades + self.network_grade * (grades - own.grades) + self.grade_bias
        # A doubtful AU is seldom a strong one. No grade lies beyond those that the labels had.
        levels, priors = discriminant.levels, np.exp(discriminant.log_priors)
        known = levels[(levels != ABSENT) & (levels != UNGRADED)]
        grades = (grades * sigmoid(log_odds.clip(0))).clip(known.min(initial=5), known.max(initial=1))
        prior = np.log(priors[levels != ABSENT].sum() / priors[levels == ABSENT].sum())
        return own._replace(log_odds=log_odds, grades=grades, likelihoods=log_odds - prior)


@dataclass(frozen=True)
class Recogniser:
    """With `nearest_mean`, eq. 17 decides presence. Otherwise the posterior does, so the two cannot disagree."""

    labels: Sequence[str]
    space: FaceSpace
    projections: list[Projection]
    centres: Reals
    discriminants: list[Discriminant]
    blends: dict[str, Blend]  # for the labels on which a network has a say
    nearest_mean: bool = False

    def weigh(self, features: Floats, opinion: Opinion | None = None) -> Evidence:
        """Score (faces, space.size) features. With `blends`, it needs the network's opinion of the same faces."""
        return self.weigh_places(self.place(features), opinion)

    def place(self, features: Floats) -> Reals:
        """Return the faces in the space of the `centres`."""
        return np.hstack([project(features) for project in self.projections])

    def weigh_places(self, places: Reals, opinion: Opinion | None) -> Evidence:
        squares = squared_distances(places, self.centres)
        columns = []
        for label, discriminant in zip(self.labels, self.discriminants, strict=True):
            blend = self.blends.get(label)
            own = weigh_one(discriminant, squares, self.nearest_mean, between_levels=blend is not None)
            if blend:
                assert opinion is not None
                at = opinion.labels.index(label)
                own = blend.apply(discriminant, own, opinion.log_odds[:, at], opinion.grades[:, at])
            columns.append(own)
        return Evidence(*np.array(columns).transpose(1, 2, 0))


def weigh_one(discriminant: Discriminant, squares: Reals, nearest_mean: bool, between_levels: bool) -> Evidence:
    """Return (faces,) arrays. The grade is the nearest subclass's (eq. 17), or the mean of all by their posteriors."""
    levels, points = discriminant.levels, discriminant.project(squares)
    log_odds, densities, costs = (
        discriminant.log_odds(points),
        discriminant.log_densities(points),
        discriminant.costs(points),
    )
    absent = levels == ABSENT
    graded = ~absent & (levels != UNGRADED)
    rivals = np.where(graded if graded.any() else ~absent, costs, np.inf)
    nearest = rivals.argmin(axis=1)
    if not graded.any():
        grades = np.full(len(points), np.nan)
    elif between_levels:
        posteriors = np.exp((rivals.min(axis=1, keepdims=True) - rivals) / 2)
        grades = posteriors @ levels / posteriors.sum(axis=1)
    else:
        grades = levels[nearest].astype(np.float64)
    thresholds = np.zeros(len(points))
    if nearest_mean:
        thresholds = log_odds - (costs[:, absent].min(axis=1) - costs[:, ~absent].min(axis=1)) / 2
    density = densities[np.arange(len(points)), nearest]
    return Evidence(log_odds, thresholds, grades, density, density - densities[:, absent].max(axis=1))
