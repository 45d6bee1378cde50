"""Stages that run side by side."""

import threading
import time

import pytest

from emotionet_jobs.cluster import tasks
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import filter
from emotionet_jobs.stages.overlap import Lane, Overlap
from emotionet_schemas.errors import UserError
from support.answers import ask


def moving(source, target):
    def advance():
        target.extend(source[len(target) :][:1] if (is_behind := len(target) < len(source)) else [])
        return is_behind

    return advance


def test_a_refusal_of_the_source_comes_after_the_lanes_have_finished_what_it_gave():
    given, first, second = [], [], []

    def source():
        yield from map(given.append, range(50))
        raise UserError("no more")

    with pytest.raises(UserError, match="no more"):
        Overlap([Lane("a", moving(given, first)), Lane("b", moving(first, second))]).follow(source(), lambda: True)
    assert second == list(range(50))


def test_the_source_waits_for_room():
    given, taken, leads = [], [], []

    def source():
        for number in range(50):
            leads.append(len(given) - len(taken))
            yield given.append(number)

    Overlap([Lane("a", moving(given, taken))]).follow(source(), lambda: len(given) - len(taken) < 2)
    assert (max(leads) <= 1, taken) == (True, given)


def test_the_failure_of_one_lane_cancels_the_spark_job_of_another(spark, tmp_path):
    def sleep(path):
        path.touch()
        time.sleep(600)

    def fail():
        while not (tmp_path / "begun").exists():
            time.sleep(0.1)
        raise ZeroDivisionError

    lanes = [Lane("slow", lambda: tasks.each(spark, sleep, [tmp_path / "begun"], "")), Lane("broken", fail)]
    with pytest.raises(ZeroDivisionError):
        Overlap(lanes).follow([], lambda: True)
    assert tasks.each(spark, abs, [-1, -2], "") == [1, 2]


def test_a_batch_is_filtered_while_the_one_before_is_and_its_exact_copies_are_known(study, monkeypatch):
    both, find_faces = threading.Barrier(2, timeout=60), filter.find_faces

    def together(*arguments):
        both.wait()
        return find_faces(*arguments)

    monkeypatch.setattr(filter, "find_faces", together)
    study.put(a_one="C", a_two="C", a_three="H", a_four="H")
    study.do("run", "a", "--batch-size", 1)
    lake = Lake.open(study.lake)
    assert [lake.row_count(name) for name in lake.files("images")] == [1, 0, 1, 0]
    assert ask(study.lake, "SELECT count(*) FROM expressions") == [(2,)]


def test_the_failure_of_a_lane_ends_a_source_that_waits_for_room():
    events = []

    def source():
        try:
            yield events.append("given")
        finally:
            events.append("closed")

    waiting = source()
    with pytest.raises(ZeroDivisionError):
        Overlap([Lane("broken", lambda: bool(events) and 1 / 0)]).follow(waiting, lambda: False)
    assert events == ["given", "closed"]
