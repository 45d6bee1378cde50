"""An audit: how many of the model's detections people confirm, by thirds as in section 4.3 of the paper."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa
from scipy.special import betaincinv

from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.analysis.query import literals
from emotionet_jobs.lake import models
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import au_name
from emotionet_schemas.statuses import Verdict

USUAL_SIZE, LARGEST_SIZE = 30, 3000  # faces from each third; the paper took 3,000
THIRDS = ("top third", "middle third", "bottom third")
# Faces without a detection are mixed in, or the coder would know the model's answer to be yes every time.
OTHERS = "not detected"
ALL = "all detections"
_TAIL = 0.025


class Share(NamedTuple):
    """The share of a group of faces in which a coder saw what was asked for, with its 95% interval."""

    coder: str
    group: str
    faces: int  # in the lake
    answered: int  # with yes or no
    confirmed: int
    share: float | None
    low: float | None
    high: float | None


class Agreement(NamedTuple):
    coders: tuple[str, str]
    faces: int  # that both answered with yes or no
    agreed: float
    kappa: float | None  # Cohen's; None when both gave one and the same answer throughout


@dataclass(frozen=True)
class Audit:
    question: str
    sample: dict[str, str]  # each face's group, in an order that does not betray it
    sizes: dict[str, int]  # of each group, in the lake
    answers: dict[str, dict[str, str]]  # by coder and face
    taught: int = 0  # faces that are left out, because the model was trained on their images

    @classmethod
    def draw(cls, lake: Lake, model: Abilities, question: str, size: int = USUAL_SIZE, seed: int = 0) -> "Audit":
        """Draw `size` faces from each group, by the model's own answers, which no review changes.

        A face's lot is a hash, so a larger sample holds the smaller one, and a grown lake keeps most of it.
        A model repeats the labels that it was trained on, so those faces would only flatter it.
        """
        if not 0 < size <= LARGEST_SIZE:
            raise UserError(f"an audit takes 1 to {LARGEST_SIZE:,} faces from each third, not {size:,}")
        if au := _au(question):
            model.require_aus([au])
            detected, rank, seen = f"list_contains(aus, {au})", f"{question}_likelihood", f"{question}_prob IS NOT NULL"
        else:
            model.require_emotions([question], [], [])
            detected, rank, seen = f"coalesce(emotion IN {literals([question])}, false)", "emotion_prob", "true"
        (model_id,) = model.connection.sql("SELECT max(model_id) FROM current_model").fetchall()[0]
        model.connection.register("taught", _training_images(lake, model_id))
        faces, is_taught = f"FROM model_annotations WHERE NOT drawing AND {seen}", "left(image_id, 16) IN (FROM taught)"
        ((taught,),) = model.connection.sql(f"SELECT count(*) {faces} AND {is_taught}").fetchall()
        faces += f" AND NOT {is_taught}" if taught else ""
        groups = model.connection.sql(f"""
            SELECT third, count(*), min_by(face_id, md5_number('{seed} {question} ' || face_id), {size}) FROM (
                SELECT face_id, ntile({len(THIRDS)}) OVER (ORDER BY {rank} DESC, face_id) - 1 AS third
                {faces} AND {detected} UNION ALL SELECT face_id, {len(THIRDS)} {faces} AND NOT {detected}
            ) GROUP BY third ORDER BY third
        """).fetchall()
        names = (*THIRDS, OTHERS)
        sizes = {names[third]: count for third, count, _ in groups}
        if THIRDS[0] not in sizes:
            other = " that it was not trained on" if taught else ""
            raise UserError(f"the model has detected {in_words(question)} in no face of this lake{other}")
        drawn = {face_id: names[third] for third, _, face_ids in groups for face_id in face_ids}
        answers: dict[str, dict[str, str]] = defaultdict(dict)
        said = "SELECT coder, face_id, verdict FROM face_reviews WHERE audit = ? ORDER BY coder"
        for coder, face_id, verdict in model.connection.execute(said, [question]).fetchall():
            if face_id in drawn:
                answers[coder][face_id] = verdict
        # An id is a hash of the image, and so has nothing to do with the group.
        return cls(question, dict(sorted(drawn.items())), sizes, dict(answers), taught)

    @property
    def title(self) -> str:
        return in_words(self.question)

    def shares(self) -> list[Share]:
        """Return each coder's precision in each third and in all, and how often the model missed what they saw."""
        rows = []
        for coder in self.answers:
            decided, groups = self._decided(coder), {}
            for group, faces in self.sizes.items():
                said = [yes for face_id, yes in decided.items() if self.sample[face_id] == group]
                groups[group] = Share(coder, group, faces, len(said), sum(said), *_interval(sum(said), len(said)))
            thirds = [row for group, row in groups.items() if group != OTHERS]
            rows += [*thirds, _pooled(thirds), *([groups[OTHERS]] if OTHERS in groups else [])]
        return rows

    def agreements(self) -> list[Agreement]:
        found = []
        for coders in combinations(self.answers, 2):
            first, second = map(self._decided, coders)
            if both := [(yes, second[face_id]) for face_id, yes in first.items() if face_id in second]:
                agreed = sum(one == other for one, other in both) / len(both)
                p, q = (sum(answers) / len(both) for answers in zip(*both, strict=True))
                chance = p * q + (1 - p) * (1 - q)
                kappa = (agreed - chance) / (1 - chance) if chance < 1 else None
                found.append(Agreement(coders, len(both), agreed, kappa))
        return found

    def denied(self) -> list[str]:
        """Return the detections to which some coder said no."""
        noes = {face_id for coder in self.answers for face_id, yes in self._decided(coder).items() if not yes}
        return [face_id for face_id, group in self.sample.items() if group != OTHERS and face_id in noes]

    def _decided(self, coder: str) -> dict[str, bool]:
        return {face_id: said == Verdict.YES for face_id, said in self.answers[coder].items() if said != Verdict.UNSURE}


def in_words(question: str) -> str:
    return f"AU {au} ({au_name(au)})" if (au := _au(question)) else question


@lru_cache(maxsize=1)
def _training_images(lake: Lake, model_id: str | None) -> pa.Table:
    """Return the start of the id of each image that a lake's model was trained on."""
    digests = models.load(lake, model_id).seen.byteswap().tolist() if model_id else []
    return pa.table({"start": pa.array([f"{digest:016x}" for digest in digests], pa.string())})


def _au(question: str) -> int | None:
    return int(digits) if (digits := question.removeprefix("au")).isdigit() else None


def _pooled(thirds: list[Share]) -> Share:
    """Weigh each third by its size, however many of its faces were answered."""
    faces, answered = sum(row.faces for row in thirds), sum(row.answered for row in thirds)
    counts = thirds[0].coder, ALL, faces, answered, sum(row.confirmed for row in thirds)
    if not all(row.answered for row in thirds):
        return Share(*counts, None, None, None)
    share = sum(row.faces * row.confirmed / row.answered for row in thirds) / faces
    effective = 1 / sum((row.faces / faces) ** 2 / row.answered for row in thirds)  # Kish's sample size
    return Share(*counts, *_interval(share * effective, effective))


def _interval(yes: float, count: float) -> tuple[float | None, float | None, float | None]:
    """Return a share with Clopper and Pearson's interval, which keeps its promise in small samples too."""
    if not count:
        return None, None, None
    low = float(betaincinv(yes, count - yes + 1, _TAIL)) if yes > 0 else 0.0
    return yes / count, low, float(betaincinv(yes + 1, count - yes, 1 - _TAIL)) if yes < count else 1.0
