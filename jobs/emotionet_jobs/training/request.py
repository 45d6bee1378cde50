"""What `emotionet train` and `api.train` are asked for: it is checked, carried out, and accounted for."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from emotionet_jobs.cluster import session
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal.progress import say
from emotionet_jobs.training import evaluation
from emotionet_jobs.training.databases import read_labels
from emotionet_jobs.training.dataset import Finder, in_files
from emotionet_jobs.training.labels import Sample, labelled_aus
from emotionet_jobs.training.reviewed import Reviewed
from emotionet_jobs.training.trainer import Method, Trainer
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, BLINK
from emotionet_udf.learning.fitting import LEAST_EXAMPLES
from emotionet_udf.learning.kernel_terms import LEAST_TO_GENERALISE
from emotionet_udf.recognition.discriminant import ABSENT
from emotionet_udf.recognition.model import Model

_ALL = "all"


@dataclass(frozen=True)
class Source:
    """Where the labels are: in files, or in a lake's reviews."""

    labels: Sequence[Path] = ()
    lake: str | None = None
    images: Path | None = None
    split: str | None = None
    least_intensity: int = 1
    master: str | None = None

    def __post_init__(self) -> None:
        if bool(self.labels) == (self.lake is not None):
            raise UserError("give either files of labels, or a lake to learn from its reviews")
        if self.lake is not None and (self.images or self.split or self.master):
            raise UserError("--images, --split and --master are for files of labels, not for --lake")

    def of_files(self) -> list[Sample]:
        samples = read_labels(self.labels, self.images, self.least_intensity)
        if self.split is None or self.split.lower() == _ALL:
            return samples
        if not (chosen := [sample for sample in samples if sample.split == self.split.lower()]):
            names = ", ".join(sorted({sample.split for sample in samples} - {""})[:10])
            raise UserError(f"no row has the split {self.split!r}; the labels have {names or 'no splits'}")
        return chosen

    def to_train_on(self) -> tuple[Finder, list[Sample]]:
        if self.lake is not None:
            reviewed = Reviewed(Lake.open(self.lake), self.least_intensity)
            audited = len(reviewed.samples) - reviewed.accepted
            more = f", and from audits of {audited:,} more" if audited else ""
            say(f"learning from {reviewed.accepted:,} accepted face{'s' * (reviewed.accepted != 1)}{more}")
            return reviewed.find, reviewed.samples
        samples = self.of_files()
        (tested,) = evaluation.fixed_split(samples)
        if self.split is None and tested.any():
            say(f"leaving out the {tested.sum():,} images of the test split; --split all includes them")
            samples = list(itertools.compress(samples, evaluation.apart_from(samples, tested)))
        return in_files(session.start(self.master)), samples

    def check_writable(self, path: Path) -> None:
        """Fail before the long work, not after it."""
        tables = [given / "labels.csv" if given.is_dir() else given for given in self.labels]
        if path.is_file() and any(table.exists() and path.samefile(table) for table in tables):
            raise UserError(f"{path} would overwrite the labels")
        if path.is_dir():
            raise UserError(f"{path} is a folder: name a file")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise UserError(f"cannot write {path}: {path.parent} is not a folder that can be written to")


def train(source: Source, method: Method, out: Path, without: Sequence[int] = ()) -> Model:
    """Write a model to `out`, and say what it could not learn."""
    source.check_writable(out)
    find, samples = source.to_train_on()
    if without:
        samples = [one._replace(levels={au: n for au, n in one.levels.items() if au not in without}) for one in samples]
    trainer = Trainer(find, samples, method)
    faces = trainer.faces_for(np.ones(len(samples), bool))
    model = trainer.train(faces, np.arange(len(faces.table)))
    partial = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        partial.write_bytes(model.to_bytes())
        partial.replace(out)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(f"cannot write {out}: {error.strerror}") from None
    for line in _remarks(model, method.base, samples):
        say(line)
    return model


def _remarks(model: Model, base: Model | None, samples: Sequence[Sample]) -> list[str]:
    # A reviewer's whole code marks each AU that the model lacks as absent, which is no wish to have it learnt.
    shown = {au for sample in samples for au, level in sample.levels.items() if level > ABSENT or not base}
    aus = ", ".join(str(au) for au in sorted(shown) if au not in (*model.aus, BLINK))
    seen = {name for sample in samples for name in sample.looks}
    looks = ", ".join(name for name in BASIC_EMOTIONS if name in seen and name not in model.looks)
    wanting = f"not learnt, for want of {LEAST_EXAMPLES} faces with and without each"
    remarks = {
        f"{wanting}: AU {aus}": aus,
        f"{wanting}: {looks}": looks and model.looks,
        f"emotions still follow Table 1: to learn their looks, each of the seven needs {LEAST_EXAMPLES} faces": (
            looks and base and not model.looks
        ),
        f"AU {BLINK} is not learnt: one picture cannot show a blink, and video finds them by itself": (
            BLINK in labelled_aus(samples)
        ),
        "hidden parts are found as by the shipped model": not base and not model.own_cover,
        "drawings are screened as by the shipped model": not base and not model.own_screen,
        f"these faces and their copies are mended; other faces learn only from over {LEAST_TO_GENERALISE}": (
            base and len(samples) <= LEAST_TO_GENERALISE
        ),
    }
    return [remark for remark, holds in remarks.items() if holds]
