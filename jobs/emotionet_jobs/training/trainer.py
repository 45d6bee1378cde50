"""Trains a model from samples: chooses the face space, has Spark describe the faces, and fits them on the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pyspark.sql import SparkSession

from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import Faces, crops_of
from emotionet_jobs.training.labels import Sample, labelled_aus, level_matrix
from emotionet_schemas.facs import BASIC_EMOTIONS, LEARNABLE_AUS, PARTS, au_column
from emotionet_udf.features import gabor
from emotionet_udf.features.network import Network
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.fitting import Examples, Mask, choose_bank, fit_model, subject_folds
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels
from emotionet_udf.recognition.model import DRAWING, Model

_BANK_SAMPLES, _BANK_FOLDS = 1200, 5
_MAIN_LOOK, _SECOND_LOOK = 2, 1


@dataclass
class Trainer:
    """Trains on any part of some samples. Faces are described once for as long as the face space stays the same."""

    spark: SparkSession
    samples: Sequence[Sample]
    paper: bool = False
    nearest_mean: bool = False
    network: Network | None = None
    _faces: Faces | None = field(default=None, init=False)

    def faces_for(self, chosen: Mask) -> Faces:
        """Describe all samples, in a face space that the chosen ones alone have decided."""
        space = FaceSpace(self._bank(np.flatnonzero(chosen)) if self.paper else None)
        if not self._faces or self._faces.space != space:
            self._faces = Faces(self.spark, self.samples, space, augment=True)
        return self._faces

    def train(self, faces: Faces, rows: Indices) -> Model:
        """Return the model of these rows of `faces.table`."""
        assert faces.space is not None
        labels, levels = label_levels(self.samples)
        origins, subjects, digests, copies = (
            faces.table[c].to_numpy() for c in ("sample", "subject", "digest", "copy")
        )
        examples = Examples(faces.space, faces.read, faces.crops, labels, levels[origins], subjects, digests, ~copies)
        with progress.bar("training", 100) as update:
            return fit_model(examples, rows, self.network, self.nearest_mean, lambda share: update(round(100 * share)))

    def _bank(self, chosen: Indices) -> gabor.Bank:
        few = [self.samples[at] for at in np.sort(np.random.default_rng(0).permutation(chosen)[:_BANK_SAMPLES])]
        crops = crops_of(self.spark, few)
        folds = subject_folds([few[at].subject for at in crops], _BANK_FOLDS)
        bank = choose_bank(list(crops.values()), level_matrix(few, labelled_aus(few))[list(crops)], folds)
        progress.say(
            f"Gabor bank: {bank.orientations} orientations, sigma {bank.spread} wavelengths, {bank.phases} phases"
        )
        return bank


def label_levels(samples: Sequence[Sample]) -> tuple[list[str], Levels]:
    """Return the names of all that a model can learn from samples, and their (samples, names) levels."""

    def others(sample: Sample) -> list[int]:
        looks = dict(zip(sample.looks, (_MAIN_LOOK, _SECOND_LOOK), strict=False))
        return [
            *(looks.get(name, ABSENT) if looks else UNCODED for name in BASIC_EMOTIONS),
            *(UNCODED if sample.hidden is None else UNGRADED * (part in sample.hidden) for part in PARTS),
            UNCODED if sample.photo is None else UNGRADED * (not sample.photo),
        ]

    aus = [au for au in labelled_aus(samples) if au in LEARNABLE_AUS]
    levels = np.hstack([level_matrix(samples, aus), np.array([others(sample) for sample in samples], np.int32)])
    levels[levels[:, -1] == UNGRADED, :-1] = UNCODED
    return [*map(au_column, aus), *BASIC_EMOTIONS, *PARTS, DRAWING], levels
