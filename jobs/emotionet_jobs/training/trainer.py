"""Trains a model from samples: chooses the face space, has the faces described, and fits them on the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import Faces, Finder, crops_of
from emotionet_jobs.training.labels import Sample, labelled_aus, level_matrix
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, LEARNABLE_AUS, PARTS, au_column
from emotionet_udf.features import gabor
from emotionet_udf.features.network import Network
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.learning.adapting import adapt
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.fitting import Examples, Mask, choose_bank, fit_model, subject_folds
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels
from emotionet_udf.recognition.model import DRAWING, Model, load_network

_BANK_SAMPLES, _BANK_FOLDS = 1200, 5
_MAIN_LOOK, _SECOND_LOOK = 2, 1


@dataclass(frozen=True)
class Method:
    """How to train. A `base` is adapted, and keeps its own features, rule and network."""

    paper: bool = False
    nearest_mean: bool = False
    network: Network | None = None
    base: Model | None = None

    @classmethod
    def named(
        cls, base: Path | None = None, network: Path | None = None, paper: bool = False, nearest_mean: bool = False
    ) -> "Method":
        """Load the files that a user has named."""
        if base is not None:
            if paper or nearest_mean or network:
                raise UserError("--from keeps its model's features, rule and network: leave those options out")
            return cls(base=named_model(base))
        if network is None:
            return cls(paper, nearest_mean, None if paper or nearest_mean else Model.load().network)
        if str(network).lower() == "none":
            return cls(paper, nearest_mean)
        if paper or nearest_mean:
            raise UserError("the paper's features and rule use no network: leave out --network")
        return cls(network=load_network(network))


def named_model(name: Path) -> Model:
    return Model.load(None if str(name) == "shipped" else name)


@dataclass
class Trainer:
    """Trains on any part of some samples. Faces are described once for as long as the face space stays the same."""

    find: Finder
    samples: Sequence[Sample]
    method: Method
    _faces: Faces | None = field(default=None, init=False)

    def faces_for(self, chosen: Mask) -> Faces:
        """Describe all samples, in a face space that the chosen ones alone have decided."""
        base, paper = self.method.base, self.method.paper
        space = base.recogniser.space if base else FaceSpace(self._bank(np.flatnonzero(chosen)) if paper else None)
        if not self._faces or self._faces.space != space:
            self._faces = Faces(self.find, self.samples, space, augment=True)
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

            def report(share: float) -> None:
                update(round(100 * share))

            if self.method.base:
                return adapt(self.method.base, examples, rows, report)
            return fit_model(examples, rows, self.method.network, self.method.nearest_mean, report)

    def _bank(self, chosen: Indices) -> gabor.Bank:
        few = [self.samples[at] for at in np.sort(np.random.default_rng(0).permutation(chosen)[:_BANK_SAMPLES])]
        crops = crops_of(self.find, few)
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
            *(looks.get(name, ABSENT) if looks or name in sample.unlike else UNCODED for name in BASIC_EMOTIONS),
            *(UNCODED if sample.hidden is None else UNGRADED * (part in sample.hidden) for part in PARTS),
            UNCODED if sample.photo is None else UNGRADED * (not sample.photo),
        ]

    aus = [au for au in labelled_aus(samples) if au in LEARNABLE_AUS]
    levels = np.hstack([level_matrix(samples, aus), np.array([others(sample) for sample in samples], np.int32)])
    levels[levels[:, -1] == UNGRADED, :-1] = UNCODED
    return [*map(au_column, aus), *BASIC_EMOTIONS, *PARTS, DRAWING], levels
