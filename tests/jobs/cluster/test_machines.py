"""Real jobs on machines that are not set up as ours is."""

import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.cluster import jvm
from emotionet_schemas.errors import UserError
from support.answers import ask
from support.launch import EMOTIONET, ENVIRONMENT, ROOT, SPARK_HOME, SPARK_SUBMIT
from support.mock_s3 import mock_s3
from support.one_process import emotionet

pytest_plugins = ["support.loopback"]


def call(*command, **environment):
    done = subprocess.run(command, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_an_odd_host_name_locale_temporary_folder_and_spark_home_do_no_harm(tmp_path):
    (scratch := tmp_path / "josé's files").mkdir()
    (tmp_path / "hosts").write_text(f"127.0.0.1 lab_pc localhost {socket.gethostname()}\n")
    (tmp_path / "spark/jars").mkdir(parents=True)
    (tmp_path / "spark/jars/spark-core_2.12-3.1.3.jar").touch()
    odd = {"SPARK_SUBMIT_OPTS": f"-Djdk.net.hosts.file={tmp_path}/hosts", "SPARK_HOME": f"{tmp_path}/spark"}
    said = call(
        EMOTIONET, "run", PHOTOS / "collins.jpg", "--lake", tmp_path / "lake", LC_ALL="C", TMPDIR=scratch, **odd
    )
    assert f"SPARK_HOME ({tmp_path}/spark)" in said
    assert ask(tmp_path / "lake", "SELECT emotion FROM expressions") == [("happy",)]


def test_a_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(UserError, match=r"is full.*TMPDIR"):
        jvm.launch(is_local=True, heavy_sql=False)


def test_spark_submit_adds_a_large_list_on_s3_to_a_lake_on_s3(study, sites, tmp_path):
    # Under scripts/test-oldest, this Spark is not the pyspark that is installed in .venv, as on most clusters.
    python = ROOT / ".venv/bin/python{}.{}".format(*sys.version_info)
    site, options = sites(), ["--concept", "anger", "--allow-private-hosts", "--lake", lake := "s3://lists/lake"]
    first = f"url,caption\n{site.url}/1.jpg,anger\n"
    others = "".join(f"{site.url}/cat{number}.jpg,a cat {os.urandom(100).hex()}\n" for number in range(20_000))
    with mock_s3() as s3:
        s3.create_bucket(Bucket="lists")
        s3.put_object(Bucket="lists", Key="small.csv", Body=first)
        s3.put_object(Bucket="lists", Key="large.csv", Body=f"{first}{others}{site.url}/2.jpg,rage\n")
        assert emotionet("crawl", "s3://lists/small.csv", *options) is None
        submit = [
            SPARK_SUBMIT,
            "--master",
            "local[2]",
            "--driver-java-options",
            jvm.NO_OPTIMISING,
            ROOT / "jobs/run.py",
        ]
        own = {"PYSPARK_DRIVER_PYTHON": python if python.exists() else sys.executable, "SPARK_HOME": SPARK_HOME}
        call(*submit, "s3://lists/large.csv", *options, **own)
        assert ask(lake, "SELECT keywords, emotion FROM expressions") == [(["anger", "rage"], "happy")]
    assert sorted(path for path in site.paths() if path.endswith(".jpg")) == ["/1.jpg", "/2.jpg"]
