"""What further labels add to a trained model: more terms of KSDA's kernel, in the space that its own terms lie in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.imaging.picture import Floats
from emotionet_udf.recognition.discriminant import Reals, rbf, squared_distances


@dataclass(frozen=True)
class Correction:
    """M terms for L labels. A wide term moves all faces of a kind, and a narrow one a single face and its copies."""

    labels: NDArray[np.str_]  # (L,)
    centres: Floats  # (M, D), in the space of `Recogniser.place`
    variances: Floats  # (M,)
    weights: Floats  # (2, M, L): for the log odds, then for the grades


def shifts(corrections: Sequence[Correction], places: Reals, labels: Sequence[str]) -> Reals:
    """Return (2, faces, labels): what to add to the log odds, and to the grades."""
    total = np.zeros((2, len(places), len(labels)))
    for one in corrections:
        kernel = rbf(squared_distances(places, one.centres), one.variances)
        total[:, :, [labels.index(label) for label in one.labels]] += kernel @ one.weights
    return total
