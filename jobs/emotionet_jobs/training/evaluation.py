"""The protocols of an evaluation. In each, a face is coded by a model that has not seen it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import Faces, in_files
from emotionet_jobs.training.labels import TEST, Sample
from emotionet_jobs.training.results import MEASURED, Results
from emotionet_jobs.training.trainer import Trainer
from emotionet_schemas.errors import UserError
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.fitting import Mask, subject_folds
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.scores import densities

LEAST_FACES = 5
# The few faces that a model missed in a set that it was trained on are odd ones, and no fair sample of it.
_LEFTOVER_SHARE, _FAIR_FACES = 0.05, 100
_CHUNK = 1024


class _Part(NamedTuple):
    table: pd.DataFrame  # rows of `Faces.table`
    said: pa.Table
    aus: Sequence[int]


def fixed_split(samples: Sequence[Sample]) -> list[Mask]:
    """Return the test set of each round. Here there is one."""
    return [np.array([sample.split == TEST for sample in samples])]


def by_subject(samples: Sequence[Sample], count: int) -> list[Mask]:
    subjects = [sample.subject for sample in samples]
    if len(set(subjects)) < count:
        raise UserError(f"{count} folds need {count} subjects, and the labels have {len(set(subjects))}")
    folds = subject_folds(subjects, count)
    return [folds == fold for fold in range(count)]


def by_database(samples: Sequence[Sample]) -> list[Mask]:
    databases = np.array([sample.database for sample in samples])
    if len(names := np.unique(databases)) < 2:
        raise UserError(f"leaving one database out needs two or more, and the labels have only {names[0]}")
    return [databases == name for name in names]


def apart_from(samples: Sequence[Sample], tested: Mask) -> Mask:
    """Return the samples that may be trained on: those of subjects who are not in the test set."""
    subjects = {sample.subject for sample, held in zip(samples, tested, strict=True) if held}
    allowed = np.array([sample.subject not in subjects for sample in samples])
    if not allowed.any():
        raise UserError("nothing is left to train on: every subject is in the test set")
    if shared := int((~allowed & ~tested).sum()):
        progress.say(f"{shared:,} images are not trained on, because their subjects are in the test set")
    return allowed


def independent(samples: Sequence[Sample], tested: Mask) -> Mask:
    """Return the test images whose labels are not a model's own, as those of an export are."""
    makers = np.array([sample.columns.get("model_id", "") for sample in samples])
    if (copied := tested & (makers != "")).any():
        if (copied == tested).all():
            raise UserError(
                f"these labels were made by the model {makers[copied][0][:40]}, so a score would only say how well "
                "it agrees with itself; once a person has checked a row, empty its model_id"
            )
        progress.say(f"{copied.sum():,} images are not scored, because a model made their labels")
    return np.asarray(tested & ~copied)


def cross_validate(trainer: Trainer, rounds: Sequence[Mask]) -> Results:
    """Train without each test set in turn, and code it."""
    asked = independent(trainer.samples, np.logical_or.reduce(rounds))
    parts: list[_Part] = []
    known: list[int] = []
    for number, tested in enumerate(rounds, 1):
        allowed = apart_from(trainer.samples, tested)
        faces = trainer.faces_for(allowed)
        progress.say(
            f"round {number} of {len(rounds)}: training on {allowed.sum():,} images, testing on {tested.sum():,}"
        )
        origins, digests = faces.table["sample"].to_numpy(), faces.table["digest"].to_numpy()
        model = trainer.train(faces, np.flatnonzero(allowed[origins] & ~np.isin(digests, digests[tested[origins]])))
        held = (tested & asked)[origins] & ~faces.table["copy"].to_numpy()
        # What is learnt here never sees the test set, but the network or model that it builds on may have.
        seen = held & np.isin(digests, model.seen)
        known += origins[seen].tolist()
        if seen.any():
            learner = (
                "the model of --from" if trainer.method.base else "the network that training builds on (see --network)"
            )
            _check_enough((held & ~seen).sum(), seen.sum(), learner)
        parts += _code(model, faces, np.flatnonzero(held & ~seen))
    asked[known] = False
    return _joined(trainer.samples, asked, parts)


def try_models(spark: SparkSession, models: Sequence[Model], samples: Sequence[Sample], pool: bool) -> list[Results]:
    """Code the faces that no model has seen. With `pool`, code each face once, by the first model that has not."""
    samples = list(itertools.compress(samples, independent(samples, np.ones(len(samples), bool))))
    faces = Faces(in_files(spark), samples, None, augment=False)
    digests, subjects = faces.table["digest"].to_numpy(), faces.table["subject"]
    seen = np.array([subjects.isin(subjects[np.isin(digests, model.seen)]) for model in models])
    known = seen.all(axis=0) if pool else seen.any(axis=0)
    _check_enough((~known).sum(), known.sum(), "the model")
    asked = ~np.isin(np.arange(len(samples)), faces.table["sample"][known])
    chosen = [~known & (seen.argmin(axis=0) == number) if pool else ~known for number in range(len(models))]
    parts = [list(_code(model, faces, np.flatnonzero(rows))) for model, rows in zip(models, chosen, strict=True)]
    return [_joined(samples, asked, own) for own in ([list(itertools.chain(*parts))] if pool else parts)]


def _check_enough(left: int, seen: int, learner: str) -> None:
    if seen and (left < LEAST_FACES or left < min(_FAIR_FACES, _LEFTOVER_SHARE * seen)):
        raise UserError(
            f"{learner} was trained on all {f'but {left} ' if left else ''}of these {left + seen:,} faces or their "
            "subjects: a fair test needs others"
        )
    if seen:
        progress.say(f"{seen:,} faces are left out, because {learner} was trained on them or their subjects")


def _code(model: Model, faces: Faces, rows: Indices) -> Iterator[_Part]:
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        said = annotate(model, crops := faces.crops(chunk))
        for name, values in densities(model, crops).items():
            said = said.append_column(name, pa.array(values))
        # A borrowed screen or cover may have seen these faces.
        if not model.own_cover:
            said = said.drop_columns("hidden").append_column("hidden", pa.nulls(len(said), said["hidden"].type))
        yield _Part(faces.table.iloc[chunk], said if model.own_screen else said.drop_columns("drawing"), model.aus)


def _joined(samples: Sequence[Sample], asked: Mask, parts: Sequence[_Part]) -> Results:
    scored = [samples[at] for part in parts for at in part.table["sample"]]
    if (labelled := sum(bool(sample.levels) for sample in scored)) < LEAST_FACES:
        raise UserError(
            f"only {labelled} of the {asked.sum():,} test images gave a face with AU labels: "
            f"a score needs at least {LEAST_FACES}"
        )
    return Results(
        list(itertools.compress(samples, asked)),
        scored,
        pd.concat([part.table[MEASURED] for part in parts], ignore_index=True),
        pa.concat_tables([part.said for part in parts], promote_options="default"),
        sorted({au for part in parts for au in part.aus}),
    )
