"""Adapt a model that has never seen one database to 300 of its faces, and score it there and on the other databases.

python scripts/benchmarks/adapt.py LABELS.csv --write base.csv
python scripts/generate/make_network.py base.csv network.npz --epochs 8
emotionet train base.csv --network network.npz --without 14 --without 23 --out base.npz
python scripts/benchmarks/adapt.py LABELS.csv --base base.npz [--validate]

base.csv leaves out a fifth of the other databases' training subjects too. --validate scores those and the rest of the
new database's training faces, so that settings can be chosen without the test split.
"""

import argparse
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from emotionet_jobs.cluster import session
from emotionet_jobs.training.dataset import Faces, in_files
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import TEST, level_matrix
from emotionet_jobs.training.trainer import Method, Trainer
from emotionet_schemas.facs import BASIC_EMOTIONS, PAPER_AUS, au_column
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model

TAUGHT, FEW, CORRECTED = 300, 100, 5


def is_held(subject: str) -> bool:
    return zlib.crc32(subject.encode()) % 5 == 0


def write_base(labels: Path, database: str, out: Path) -> None:
    table = pd.read_csv(labels, dtype=str, keep_default_na=False)
    table = table[(table["split"] != TEST) & (table["database"] != database) & ~table["subject"].map(is_held)]
    table.assign(image=[labels.resolve().parent / name for name in table["image"]]).to_csv(out, index=False)


def levels_of(said: pd.DataFrame, aus: tuple[int, ...]) -> np.ndarray:
    return said[[*map(au_column, aus)]].fillna(0).to_numpy()


class Exam:
    def __init__(self, find, samples, database: str, base: Model) -> None:
        faces = Faces(find, samples, None, augment=False)
        assert not np.isin(faces.table["digest"], base.seen).any(), "the base model has seen some of these faces"
        samples = [samples[at] for at in faces.table["sample"]]
        self.crops, self.new = faces.crops(np.arange(len(samples))), (faces.table["database"] == database).to_numpy()
        self.truth = level_matrix(samples, PAPER_AUS)
        self.looks = np.array([one.looks[0] if one.looks and not one.hidden else "" for one in samples])

    def sit(self, model: Model) -> pd.DataFrame:
        return annotate(model, self.crops).to_pandas()

    def f1s(self, said: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        found = np.array([[au in aus for au in PAPER_AUS] for aus in said["aus"]])[rows] & (self.truth[rows] >= 0)
        truth = self.truth[rows] > 0
        return 2 * (found & truth).sum(axis=0) / (found.sum(axis=0) + truth.sum(axis=0))

    def marks(self, said: pd.DataFrame, learnt: np.ndarray) -> dict[str, float]:
        new, named = self.f1s(said, self.new), np.isin(self.looks, BASIC_EMOTIONS)
        right = (said["basic_emotion"] == self.looks).to_numpy()
        return {
            "F1, new": new.mean(),
            "of AUs learnt alone": new[learnt].mean(),
            "F1, others": self.f1s(said, ~self.new).mean(),
            "looks, new": right[named & self.new].mean(),
            "looks, others": right[named & ~self.new].mean(),
        }


def main(labels: Path, base: Model, database: str, draws: int, validate: bool) -> None:
    samples, find = [one for one in read_table(labels) if one.levels], in_files(session.start())
    own = [one for one in samples if one.split != TEST and one.database == database]
    own = [own[at] for at in np.random.default_rng(0).permutation(len(own))]
    # A few of the photos give no face.
    pool, rest = own[: (size := draws * (TAUGHT + 10))], own[size:]
    rest += [one for one in samples if one.split != TEST and one.database != database and is_held(one.subject)]
    exam = Exam(find, rest if validate else [one for one in samples if one.split == TEST], database, base)
    trainer = Trainer(find, pool, Method(base=base))
    faces = trainer.faces_for(np.ones(len(pool), bool))
    origins, real = faces.table["sample"].to_numpy(), np.flatnonzero(~faces.table["copy"])

    def taught(method: Method, chosen: np.ndarray) -> Model:
        return replace(trainer, method=method).train(faces, np.flatnonzero(np.isin(origins, origins[real[chosen]])))

    before, shown, rows = exam.sit(base), annotate(base, faces.crops(real)).to_pandas(), []
    for chosen in np.arange(draws * TAUGHT).reshape(draws, TAUGHT):
        alone = taught(Method(network=base.network), chosen)
        learnt = np.isin(PAPER_AUS, alone.aus)
        said = {
            "base": before,
            f"{TAUGHT} alone, with no network": exam.sit(taught(Method(), chosen)),
            f"{TAUGHT} alone, with the base's network": exam.sit(alone),
            f"adapted to {TAUGHT}": exam.sit(taught(trainer.method, chosen)),
            f"adapted to {FEW}": exam.sit(taught(trainer.method, chosen[:FEW])),
        }
        rows += [{"model": name} | exam.marks(answers, learnt) for name, answers in said.items()]
    probs = shown[[f"{au_column(au)}_prob" for au in base.aus]]
    doubtful = np.argsort(-(0.5 - abs(probs - 0.5)).sum(axis=1).to_numpy())[:FEW]
    marks = exam.marks(exam.sit(taught(trainer.method, doubtful)), learnt)
    rows.append({"model": f"adapted to the {FEW} most doubtful of {len(real)}"} | marks)
    print(f"{exam.new.sum():,} faces of {database}, and {(~exam.new).sum():,} others; {draws} draws")
    figures = pd.DataFrame(rows).groupby("model", sort=False)
    print(
        figures.mean().round(3).to_string(), figures[["F1, new", "F1, others"]].agg(["min", "max"]).round(3), sep="\n"
    )

    truth = level_matrix([pool[at] for at in origins[real]], base.aus)
    wrong = np.flatnonzero((((levels_of(shown, base.aus) > 0) != (truth > 0)) & (truth >= 0)).any(axis=1))[:CORRECTED]
    model = taught(trainer.method, wrong)
    after = levels_of(annotate(model, faces.crops(real[wrong])).to_pandas(), base.aus)
    mended = ((after == truth[wrong]) | (truth[wrong] < 0)).all(axis=1).sum()
    others = exam.sit(model)
    changed = (levels_of(others, base.aus) != levels_of(before, base.aus)).any(axis=1)
    changed |= others["emotion"].fillna("") != before["emotion"].fillna("")
    print(f"{len(wrong)} corrections: {mended} mended, and {changed.sum()} of {len(changed):,} other faces changed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, metavar="LABELS.csv")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--write", type=Path, metavar="CSV", help="write the base model's labels")
    task.add_argument("--base", type=Path, metavar="MODEL")
    parser.add_argument("--database", default="everyday")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--validate", action="store_true")
    given = parser.parse_args()
    if given.write:
        write_base(given.labels, given.database, given.write)
    else:
        main(given.labels, Model.load(given.base), given.database, given.draws, given.validate)
