"""Trains a model: chooses the face space, learns each region's projection, then fits KSDA for each AU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import SparkSession
from scipy import linalg

from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import Faces, crops_of
from emotionet_jobs.training.labels import Sample, labelled_aus, level_matrix
from emotionet_schemas.errors import UserError
from emotionet_udf.faces.face import Crop
from emotionet_udf.features import gabor
from emotionet_udf.features.space import FaceSpace, Region
from emotionet_udf.imaging.picture import Floats
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.ksda import KSDA, blended_centres
from emotionet_udf.learning.region_fitting import fit_region
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels, rbf, squared_distances
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.recogniser import Recogniser

Mask = NDArray[np.bool_]

LEAST_EXAMPLES = 5  # of present and of absent, to learn an AU, and of an intensity, to tell it from its neighbour
LEAST_DRAWINGS = 20
_LEAST_PEOPLE = 3  # in a subclass, whose mean is kept in the model
_FOLDS = 8
_BANK_SAMPLES, _BANK_FOLDS = 1200, 5
# What the regions regress on, by level: presence counts for most, and intensity for some. The last is UNCODED.
_TARGETS = np.array([0, 0.7, 1, 1.2, 1.35, 1.45, 1, np.nan], np.float32)


@dataclass(frozen=True)
class Settings:
    """`odds` multiplies the training set's odds of "present". With 1, rare AUs are missed more than F1 likes."""

    centres: int = 256
    most_parts: int = 1
    ridge: float = 0.25
    odds: float = 1.5
    nearest_mean: bool = False


_PAPER = Settings(centres=1024, most_parts=4, ridge=1)
_SCREEN = Settings(centres=32, ridge=1, odds=3)


@dataclass
class Trainer:
    """Trains on any part of some samples. Faces are described once for as long as the face space stays the same."""

    spark: SparkSession
    samples: Sequence[Sample]
    paper: bool = False
    nearest_mean: bool = False
    _faces: Faces | None = field(default=None, init=False)

    def faces_for(self, chosen: Mask) -> Faces:
        """Describe all samples, in a face space that the chosen ones alone have decided."""
        space = FaceSpace(self._bank(np.flatnonzero(chosen)) if self.paper else None)
        if not self._faces or self._faces.space != space:
            self._faces = Faces(self.spark, self.samples, space, augment=True)
        return self._faces

    def train(self, faces: Faces, rows: Indices) -> Model:
        """Return the model of these rows of `faces.table`."""
        table, real = faces.table.iloc[rows], ~faces.table["copy"].to_numpy()
        photo = faces.table["photo"].map({True: 1, False: 0}).fillna(UNCODED).to_numpy()
        levels = np.where(photo[:, None] == 0, UNCODED, faces.levels)
        counted = levels[rows[real[rows]]]
        examples = np.minimum((counted > ABSENT).sum(axis=0), (counted == ABSENT).sum(axis=0))
        if not (learnt := examples >= LEAST_EXAMPLES).any():
            raise UserError(
                f"too few labels: no AU is present in {LEAST_EXAMPLES} faces and absent in {LEAST_EXAMPLES}"
            )
        settings = replace(_PAPER if self.paper else Settings(), nearest_mean=self.nearest_mean)
        recogniser = _fit(faces, rows, faces.space.au_regions(), levels[:, learnt], settings)
        screen, kinds = None, photo[rows[real[rows]]]
        if min((kinds == 0).sum(), (kinds == 1).sum()) >= LEAST_DRAWINGS:
            drawn = np.select([photo == 0, photo == 1], [UNGRADED, ABSENT], UNCODED)[:, None]
            screen = _fit(faces, rows, faces.space.drawing_regions(), drawn, _SCREEN)
        return Model.of(np.array(faces.aus)[learnt].tolist(), recogniser, screen, table["digest"].to_numpy())

    def _bank(self, chosen: Indices) -> gabor.Bank:
        few = [self.samples[at] for at in np.sort(np.random.default_rng(0).permutation(chosen)[:_BANK_SAMPLES])]
        crops = crops_of(self.spark, few)
        folds = subject_folds([few[at].subject for at in crops], _BANK_FOLDS)
        bank = choose_bank(list(crops.values()), level_matrix(few, labelled_aus(few))[list(crops)], folds)
        progress.say(
            f"Gabor bank: {bank.orientations} orientations, sigma {bank.spread} wavelengths, {bank.phases} phases"
        )
        return bank


def subject_folds(subjects: Sequence[str], count: int) -> Indices:
    """Deal the subjects, shuffled, into at most `count` folds. One subject alone is cut into stretches."""
    numbers = np.unique(subjects, return_inverse=True)[1]
    if not numbers.any():
        return np.arange(len(numbers)) * min(count, len(numbers)) // len(numbers)
    return np.asarray(np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % count)


def choose_bank(crops: Sequence[Crop], levels: Levels, folds: Indices) -> gabor.Bank:
    """Vary one setting at a time, keeping the bank whose responses predict the labels of held-out subjects best."""
    coded = levels != UNCODED
    targets = np.nan_to_num(_TARGETS[levels])
    targets = (targets - targets.sum(axis=0) / np.maximum(coded.sum(axis=0), 1)) * coded

    @cache
    def error(bank: gabor.Bank) -> float:
        values = np.stack([gabor.responses(crop.grey(), crop.landmarks, bank).ravel() for crop in crops])
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
        kernel, total = rbf(squared_distances(values, values), 2 * bank.size), 0.0
        for held in (folds == fold for fold in np.unique(folds)):
            weights = linalg.solve(
                kernel[~held][:, ~held] + 0.2 * np.eye((~held).sum()), targets[~held], assume_a="pos"
            )
            total += float(np.square(kernel[held][:, ~held] @ weights - targets[held])[coded[held]].sum())
        return total

    best = gabor.Bank()
    for name, values in gabor.CHOICES.items():
        best = min((replace(best, **{name: value}) for value in values), key=error)
    return best


def merge_rare_levels(levels: Levels, people: Indices) -> Levels:
    """Give an intensity that few faces or people show to the nearest common one, or to none."""
    least_people = min(_LEAST_PEOPLE, len(np.unique(people)))
    members = {level: people[levels == level] for level in range(1, UNGRADED + 1)}
    common = [n for n, who in members.items() if len(who) >= LEAST_EXAMPLES and len(np.unique(who)) >= least_people]
    grades = [level for level in common if level != UNGRADED]
    lookup = [ABSENT, *(min(grades, key=lambda grade: abs(grade - n), default=UNGRADED) for n in range(1, UNGRADED))]
    ungraded = UNGRADED if UNGRADED in common else max(grades, key=lambda grade: len(members[grade]), default=UNGRADED)
    return np.array([*lookup, ungraded], np.int32)[levels]


def _fit(faces: Faces, rows: Indices, regions: Sequence[Region], levels: Levels, settings: Settings) -> Recogniser:
    rows = rows[(levels[rows] != UNCODED).any(axis=1)]
    levels, subjects = levels[rows], faces.table["subject"].to_numpy()[rows]
    people, folds = pd.factorize(subjects)[0], subject_folds(subjects.tolist(), _FOLDS)
    projections, outputs, discriminants = [], [], []
    with progress.bar("training", len(regions) + levels.shape[1]) as update:
        for region in regions:
            projection, output = fit_region(region, faces.read, rows, _TARGETS[levels], folds)
            projections.append(projection)
            outputs.append(output)
            update(len(projections))
        inputs: Floats = np.hstack(outputs)
        centres = blended_centres(inputs, people, settings.centres)
        for column in levels.T:
            coded = column != UNCODED
            odds = settings.odds * (column > ABSENT).sum() / (column == ABSENT).sum()
            prior: float | Literal["equal"] = "equal" if settings.nearest_mean else float(odds / (1 + odds))
            ksda = KSDA(most_parts=settings.most_parts, ridge=settings.ridge, prior=prior, centres=centres)
            discriminants.append(ksda.fit(inputs[coded], merge_rare_levels(column[coded], people[coded])).discriminant_)
            update(len(projections) + len(discriminants))
    return Recogniser(faces.space, projections, centres, discriminants, settings.nearest_mean)
