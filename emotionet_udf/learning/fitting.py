"""Fits a model to described faces: each region's projection, KSDA for each label, then the network's share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, NEUTRAL, PARTS
from emotionet_udf.faces.face import Crop
from emotionet_udf.features import gabor
from emotionet_udf.features.network import Network, Opinion
from emotionet_udf.features.space import FaceSpace, Region
from emotionet_udf.imaging.picture import Floats
from emotionet_udf.learning.blending import fit_blend, fixed_blend
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.ksda import KSDA, blended_centres
from emotionet_udf.learning.region_fitting import Reader, fit_region
from emotionet_udf.recognition.discriminant import (
    ABSENT,
    UNCODED,
    UNGRADED,
    Discriminant,
    Levels,
    Reals,
    rbf,
    squared_distances,
)
from emotionet_udf.recognition.model import DRAWING, Model
from emotionet_udf.recognition.recogniser import Blend, Evidence, Recogniser, weigh_one

Mask = NDArray[np.bool_]

LEAST_EXAMPLES = 5  # of present and of absent, to learn an AU, and of an intensity, to tell it from its neighbour
LEAST_TO_SCREEN = 20  # drawings, or faces with each part hidden; with fewer, the shipped model knows better
_LEAST_PEOPLE = 3  # in a subclass, whose mean is kept in the model
_LEAST_TO_GRADE = 30  # graded faces, to grade the more numerous ones that were only marked present
_FOLDS, _BLEND_FOLDS = 8, 2
_MOST_TO_BLEND = 5000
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
_COVER = Settings(centres=64, ridge=1, odds=3)


@dataclass(frozen=True)
class Examples:
    """Labelled faces. Each array has a row for each; the readers take those rows' numbers."""

    space: FaceSpace
    read: Reader
    crops: Callable[[Indices], list[Crop]]
    labels: Sequence[str]  # AUs' columns in order, then any of BASIC_EMOTIONS, PARTS and DRAWING
    levels: Levels  # (faces, labels)
    subjects: NDArray[np.str_]
    digests: NDArray[np.uint64]
    real: Mask  # false for an altered copy, which teaches, but is not one more example


def fit_model(
    examples: Examples,
    rows: Indices,
    network: Network | None,
    nearest_mean: bool = False,
    report: Callable[[float], None] = lambda share: None,
) -> Model:
    """Return the model of these rows. `report` is told the share of the work that is done."""
    labels, counts = learnable(examples, rows), _counts(examples, rows)
    if not any(label.startswith("au") for label in labels):
        raise UserError(f"too few labels: no AU is present in {LEAST_EXAMPLES} faces and absent in {LEAST_EXAMPLES}")
    space, fitter = examples.space, _Fitter(examples, rows, network)
    recogniser = fit_recogniser(examples, rows, labels, network, nearest_mean, report)
    screen, cover = (
        fitter.fit(labels, space.screen_regions(), own, lambda _: None)
        if min(counts.get(label, 0) for label in labels) >= LEAST_TO_SCREEN
        else None
        for labels, own in (([DRAWING], _SCREEN), (list(PARTS), _COVER))
    )
    return Model.of(recogniser, screen, cover, network, examples.digests[rows])


def learnable(examples: Examples, rows: Indices) -> list[str]:
    """Return the AUs and looks that enough of these rows have, and enough lack."""
    common = [label for label, count in _counts(examples, rows).items() if count >= LEAST_EXAMPLES]
    looks = [name for name in BASIC_EMOTIONS if name in common]
    return [*(label for label in common if label.startswith("au")), *(looks if looks != [NEUTRAL] else [])]


def fit_recogniser(
    examples: Examples,
    rows: Indices,
    labels: list[str],
    network: Network | None,
    nearest_mean: bool,
    report: Callable[[float], None],
) -> Recogniser:
    settings = replace(_PAPER if examples.space.bank else Settings(), nearest_mean=nearest_mean)
    return _Fitter(examples, rows, network).fit(labels, examples.space.au_regions(), settings, report)


def _counts(examples: Examples, rows: Indices) -> dict[str, int]:
    """Return how many real faces have each label, or lack it if those are fewer."""
    counted = examples.levels[rows[examples.real[rows]]]
    scarcer = np.minimum((counted > ABSENT).sum(axis=0), (counted == ABSENT).sum(axis=0))
    return dict(zip(examples.labels, scarcer.tolist(), strict=True))


@dataclass(frozen=True)
class _Fitter:
    examples: Examples
    rows: Indices
    network: Network | None

    def fit(
        self, labels: list[str], regions: Sequence[Region], settings: Settings, report: Callable[[float], None]
    ) -> Recogniser:
        examples = self.examples
        levels = examples.levels[self.rows][:, [examples.labels.index(label) for label in labels]]
        rows, levels = self.rows[(levels != UNCODED).any(axis=1)], levels[(levels != UNCODED).any(axis=1)]
        people, real = np.unique(examples.subjects[rows], return_inverse=True)[1], examples.real[rows]
        folds, projections, outputs = subject_folds(people, _FOLDS), [], []
        for region in regions:
            projection, output = fit_region(region, examples.read, rows, _TARGETS[levels], folds)
            projections.append(projection)
            outputs.append(output)
            report(len(projections) / len(regions) / 2)
        inputs: Floats = np.hstack(outputs)
        centres = blended_centres(inputs, people, settings.centres)
        unseen, opinion = self._opinion(rows)
        discriminants, blends = [], {}
        for label, column in zip(labels, levels.T, strict=True):
            lesson = _Lesson(inputs, merge_rare_levels(column, people, real), centres, settings)
            discriminants.append(lesson.fit(column != UNCODED))
            if opinion and label in opinion.labels:
                blends[label] = lesson.blend(label, unseen, opinion, folds % _BLEND_FOLDS)
            report(0.5 + len(discriminants) / len(labels) / 2)
        return Recogniser(labels, examples.space, projections, centres, discriminants, blends, settings.nearest_mean)

    def _opinion(self, rows: Indices) -> tuple[Indices, Opinion | None]:
        """Return the places among `rows` of faces that the network has not seen, and its opinion of them."""
        if self.network is None:
            return rows[:0], None
        unseen = np.flatnonzero(self.examples.real[rows] & ~np.isin(self.examples.digests[rows], self.network.seen))
        unseen = np.sort(np.random.default_rng(0).permutation(unseen)[:_MOST_TO_BLEND])
        return unseen, self.network([crop.grey() for crop in self.examples.crops(rows[unseen])])


@dataclass(frozen=True)
class _Lesson:
    """One label's faces, as KSDA takes them."""

    inputs: Floats
    levels: Levels
    centres: Reals
    settings: Settings

    def fit(self, chosen: Mask) -> Discriminant:
        levels, settings = self.levels[chosen], self.settings
        odds = settings.odds * (levels > ABSENT).sum() / (levels == ABSENT).sum()
        prior: float | Literal["equal"] = "equal" if settings.nearest_mean else float(odds / (1 + odds))
        ksda = KSDA(most_parts=settings.most_parts, ridge=settings.ridge, prior=prior, centres=self.centres)
        return ksda.fit(self.inputs[chosen], levels).discriminant_

    def blend(self, label: str, unseen: Indices, opinion: Opinion, folds: Indices) -> Blend:
        """Compare the network with a KSDA that has not seen the face either."""
        coded, at = self.levels != UNCODED, opinion.labels.index(label)
        places, parts = [], []
        for fold in range(_BLEND_FOLDS):
            held, others = np.flatnonzero(coded[unseen] & (folds[unseen] == fold)), coded & (folds != fold)
            if len(held) and 0 < (self.levels[others] > ABSENT).sum() < others.sum():
                squares = squared_distances(self.inputs[unseen[held]], self.centres)
                parts.append(weigh_one(self.fit(others), squares, nearest_mean=False, between_levels=True))
                places.append(held)
        if not parts:
            return fixed_blend(label)
        held, own = np.concatenate(places), Evidence(*np.hstack(parts))
        return fit_blend(label, self.levels[unseen[held]], own, opinion.log_odds[held, at], opinion.grades[held, at])


def subject_folds(subjects: Sequence[str] | Indices, count: int) -> Indices:
    """Deal the subjects, shuffled, into at most `count` folds. One subject alone is cut into stretches."""
    numbers = np.unique(subjects, return_inverse=True)[1]
    if not numbers.any():
        return np.arange(len(numbers)) * min(count, len(numbers)) // len(numbers)
    return np.asarray(np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % count)


def merge_rare_levels(levels: Levels, people: Indices, real: Mask) -> Levels:
    """Give an intensity that few real faces or people show to the nearest common one, or to none."""
    least_people = min(_LEAST_PEOPLE, len(np.unique(people)))
    members = {level: people[real & (levels == level)] for level in range(1, UNGRADED + 1)}
    common = [n for n, who in members.items() if len(who) >= LEAST_EXAMPLES and len(np.unique(who)) >= least_people]
    grades = [level for level in common if level != UNGRADED]
    graded = sum(len(members[grade]) for grade in grades)
    if graded < len(members[UNGRADED]) and (graded < _LEAST_TO_GRADE or len(grades) < 2):
        grades = []  # a few faces of one intensity would lend it to all the others
    lookup = [ABSENT, *(min(grades, key=lambda grade: abs(grade - n), default=UNGRADED) for n in range(1, UNGRADED))]
    ungraded = UNGRADED if UNGRADED in common else max(grades, key=lambda grade: len(members[grade]), default=UNGRADED)
    return np.array([*lookup, ungraded, UNCODED], np.int32)[levels]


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
