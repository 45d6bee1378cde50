"""A task's retry, which examines each image in a child process."""

import ctypes
import faulthandler
import os
from types import SimpleNamespace

import pytest
from pyspark import TaskContext
from pyspark.errors import PythonException

from emotionet_jobs.cli.error_lines import explain
from emotionet_udf.photos import examine
from emotionet_udf.spark.isolation import examine_guarded
from support.pictures import encoded, portrait


@pytest.fixture
def retry(monkeypatch):
    monkeypatch.setattr(TaskContext, "get", lambda: SimpleNamespace(attemptNumber=lambda: 1))


def test_the_child_gives_the_faces_that_the_parent_would(retry):
    data = encoded(portrait())
    assert examine_guarded(examine, data).faces[0].crop.to_bytes() == examine(data).faces[0].crop.to_bytes()


def test_a_fault_of_the_program_fails_the_task_with_its_trace(retry):
    def faulty(data):
        return len(data) + "one"

    with pytest.raises(RuntimeError, match=r"(?s)in faulty.*TypeError: unsupported operand"):
        examine_guarded(faulty, b"")


@pytest.mark.parametrize(
    ("native", "detail"),
    [
        (lambda _: (faulthandler.disable(), ctypes.string_at(0)), "crashed with SIGSEGV"),
        (lambda _: os._exit(3), "ended its process with status 3"),
    ],
)
def test_an_image_that_ends_its_process_is_failed(retry, native, detail):
    found = examine_guarded(native, b"")
    assert (found.status, found.detail) == ("failed", f"reading this image {detail}")


def test_the_trace_of_the_last_attempt_reaches_the_user(spark):
    def task(batches):
        def faulty(data):
            return len(data) + "one"

        yield examine_guarded(faulty, b"")

    with pytest.raises(PythonException, match=r"(?s)in faulty.*TypeError: unsupported operand") as failure:
        spark.range(1, numPartitions=1).mapInArrow(task, "id long").collect()
    assert explain(failure.value) is None  # so the command shows it whole
