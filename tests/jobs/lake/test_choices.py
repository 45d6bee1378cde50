import pytest

from support.answers import ask
from support.histories import two_models


def test_no_emotions_outlasts_a_first_run_that_is_interrupted(study):
    study.put(a_one="C")
    assert study.begin("run", "a", "--no-emotions", kill_at="create images/").finish().killed
    study.do("run")
    assert ask(study.lake, "SELECT count(*), count(emotion), count(emotions) FROM annotations") == [(1, 0, 0)]


@pytest.mark.parametrize("moment", ["create images/", "create duplicates/00000001"])
def test_a_running_job_follows_a_later_choice(study, moment):
    study.put(a_one="C", a_two="H")
    other = two_models()[1]
    (study.root / "other.npz").write_bytes(other.to_bytes())
    run = study.begin("run", "a", "--batch-size", 1, pause_at=moment)
    study.do("annotate", "--model", "other.npz", "--no-emotions")
    before = ask(study.lake, "SELECT count(emotions) FROM annotations")
    run.finish()
    assert ask(study.lake, "SELECT model_id, count(*) FROM expressions GROUP BY 1") == [(f"{other.id}_aus", 2)]
    assert ask(study.lake, "SELECT count(emotions) FROM annotations") == before
