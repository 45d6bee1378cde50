"""The protocols of an evaluation. In each, a face is coded by a model that has not seen it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from emotionet_jobs.terminal import progress
from emotionet_jobs.training.dataset import Faces
from emotionet_jobs.training.labels import TEST, Sample
from emotionet_jobs.training.trainer import Mask, Trainer, subject_folds
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.recognition.discriminant import UNCODED, Levels
from emotionet_udf.recognition.emotions import categorise
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.recogniser import Coding

_CHUNK = 1024


@dataclass(frozen=True)
class Results:
    """`table` has a row for each face scored. The arrays are (faces, AUS); an AU that a model lacks is UNCODED."""

    asked: list[Sample]  # those without a face included
    table: pd.DataFrame
    truth: Levels
    coding: Coding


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


def cross_validate(trainer: Trainer, rounds: Sequence[Mask]) -> Results:
    """Train without each test set in turn, and code it."""
    parts: list[Results] = []
    for number, tested in enumerate(rounds, 1):
        allowed = apart_from(trainer.samples, tested)
        faces = trainer.faces_for(allowed)
        progress.say(
            f"round {number} of {len(rounds)}: training on {allowed.sum():,} images, testing on {tested.sum():,}"
        )
        origins, digests = faces.table["sample"].to_numpy(), faces.table["digest"].to_numpy()
        rows = np.flatnonzero(allowed[origins] & ~np.isin(digests, digests[tested[origins]]))
        held = np.flatnonzero(tested[origins] & ~faces.table["copy"].to_numpy())
        parts += _code(trainer.train(faces, rows), faces, held)
    return _joined(list(itertools.compress(trainer.samples, np.logical_or.reduce(rounds))), parts)


def try_model(spark: SparkSession, model: Model, samples: Sequence[Sample]) -> Results:
    """Code the samples that a model was not trained on."""
    faces = Faces(spark, samples, model.recogniser.space, augment=False)
    seen = np.isin(faces.table["digest"].to_numpy(), model.seen)
    if seen.all():
        raise UserError(
            "the model was trained on all of these images; leave out --model, or use --folds, for a fair test"
        )
    if seen.any():
        progress.say(f"{seen.sum():,} images are left out, because the model was trained on them")
    known = set(faces.table["sample"][seen])
    asked = [sample for at, sample in enumerate(samples) if at not in known]
    return _joined(asked, list(_code(model, faces, np.flatnonzero(~seen))))


def _code(model: Model, faces: Faces, rows: Indices) -> Iterator[Results]:
    columns = [AUS.index(au) for au in model.aus]
    truth = pd.DataFrame(faces.levels, columns=faces.aus).reindex(columns=AUS, fill_value=UNCODED).to_numpy()
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        features = faces.read(chunk)
        own = model.recogniser.code(features)
        shape = len(chunk), len(AUS)
        coding = Coding(np.full(shape, UNCODED, np.int32), np.zeros(shape), np.zeros(shape), np.zeros(shape))
        for name in (field.name for field in fields(Coding)):
            getattr(coding, name)[:, columns] = getattr(own, name)
        table = faces.table.iloc[chunk].assign(
            emotion=[emotion.name for emotion in categorise(model.aus, own.levels, own.probs)],
            # A borrowed screen may have seen these faces.
            drawing=model.screen.code(features).present[:, 0] * 1.0 if model.own_screen else np.nan,
        )
        yield Results([], table, truth[chunk], coding)


def _joined(asked: list[Sample], parts: Sequence[Results]) -> Results:
    if not parts:
        raise UserError("no face was found in the test images")
    coding = Coding(*(np.vstack([getattr(part.coding, field.name) for part in parts]) for field in fields(Coding)))
    table = pd.concat([part.table for part in parts], ignore_index=True)
    return Results(asked, table, np.vstack([part.truth for part in parts]), coding)
