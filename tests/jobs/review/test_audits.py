import json
import random
from collections import Counter

import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.review.audits import ALL, OTHERS, THIRDS, Audit
from support.answers import ask
from support.made_up_lake import make_lake


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return make_lake(tmp_path_factory.mktemp("audited") / "lake", 600, batch=700)


def draw(lake, *how):
    with duckdb_views.connect(lake) as connection:
        return Audit.draw(lake, Abilities(connection), *how)


def answered(sizes, **coders):
    """Return an audit in which each coder gave, for each group, a string of y, n and u."""
    words = {"y": "yes", "n": "no", "u": "unsure"}
    answers = {
        coder: {
            f"{group}{n}": words[said] for group, row in zip(sizes, rows, strict=True) for n, said in enumerate(row)
        }
        for coder, rows in coders.items()
    }
    sample = {face_id: face_id.rstrip("0123456789") for said in answers.values() for face_id in said}
    return Audit("au12", sample, sizes, answers)


def test_a_sample_takes_as_many_from_each_third_and_from_the_rest(made_up):
    drawn = draw(made_up, "au12", 10, 0)
    assert Counter(drawn.sample.values()) == dict.fromkeys([*THIRDS, OTHERS], 10)
    likelihoods = dict(ask(made_up, "SELECT face_id, au12_likelihood FROM expressions"))
    top, middle, bottom, others = (
        [likelihoods[f] for f, g in drawn.sample.items() if g == group] for group in drawn.sizes
    )
    assert min(top) >= max(middle) and min(middle) >= max(bottom) and set(others) == {None}
    assert drawn.sample.items() < draw(made_up, "au12", 20, 0).sample.items()
    assert drawn.sample != draw(made_up, "au12", 10, 1).sample


def test_an_audit_by_spreadsheet_is_unmoved_by_reviews(made_up, study, capsys):
    study.lake = made_up.location
    do = lambda *words: study.do(*words) or capsys.readouterr().out  # noqa: E731
    header, *rows = do("audit", "happiness", "--size", 4, "--sample").splitlines()
    happy = {face_id for (face_id,) in ask(made_up, "SELECT face_id FROM expressions WHERE emotion = 'happy'")}
    ids = [row.split(",")[0] for row in rows]
    lines = [f"{face_id},happy,ann,{'yes' if face_id in happy else 'no'}" for face_id in ids]
    (study.root / "codes.csv").write_text("\n".join([header, *lines, *(f"{face_id},,bo,reject" for face_id in ids)]))
    do("review", "codes.csv")
    shares = json.loads(do("audit", "happy", "--size", 4, "--format", "json"))
    assert [(row["answered"], row["share"]) for row in shares] == [(4, 1)] * 3 + [(12, 1), (4, 0)]


def test_thirds_count_by_their_size_and_intervals_are_exact():
    top, _, _, pooled = answered(dict.fromkeys(THIRDS, 100), ann=["yyyyyyynu", "yn", "nn"]).shares()
    assert (top.low, top.high) == pytest.approx(tuple(binomtest(7, 8).proportion_ci()))
    assert pooled.group == ALL and pooled.share == pytest.approx((7 / 8 + 1 / 2 + 0) / 3)
    assert answered(dict.fromkeys(THIRDS, 100), ann=["y", "y", "u"]).shares()[-1].share is None


def test_intervals_cover_the_truth_with_uneven_answers():
    rng, covered = random.Random(0), 0
    for _ in range(400):
        truths = sorted((rng.betavariate(3, 1) for _ in THIRDS), reverse=True)
        rows = [rng.choices("yn", [p, 1 - p], k=rng.randint(5, 30)) for p in truths]
        pooled = answered(dict.fromkeys(THIRDS, 1000), ann=rows).shares()[-1]
        covered += pooled.low <= sum(truths) / 3 <= pooled.high
    assert 0.95 <= covered / 400 < 1


def test_agreement_is_cohens_kappa_over_what_both_decided():
    (pair,) = answered({THIRDS[0]: 50}, ann=["yyynnnyuy"], bo=["yynnnyyy"]).agreements()
    assert (pair.faces, pair.agreed) == (7, 5 / 7)
    assert pair.kappa == pytest.approx(cohen_kappa_score(list("yyynnny"), list("yynnnyy")))
