"""What the job makes of a site's settings, and of its Spark."""

from types import SimpleNamespace

import duckdb
import pytest
from py4j.protocol import Py4JError, Py4JNetworkError

from emotionet_jobs import cli
from emotionet_jobs.cli import app
from emotionet_jobs.cli.error_lines import explain
from emotionet_jobs.cluster.session import settings, slots
from emotionet_jobs.worker_daemon import without_archives
from support.launch import SPARK_HOME

GROWS = "spark.dynamicAllocation.enabled"


@pytest.mark.parametrize("master", ["yarn", "k8s://https://127.0.0.1:6443"])
def test_a_managed_cluster_grows_with_the_work_and_has_memory_for_python(master):
    chosen = settings({"spark.master": master, "spark.executor.cores": "4"})
    assert (chosen[GROWS], chosen["spark.executor.memoryOverhead"]) == ("true", "4g")
    assert "spark.driver.host" not in chosen
    assert settings({"spark.master": master, "spark.executor.instances": "50"})[GROWS] == "false"


def test_a_sites_settings_stand_but_for_speculation():
    site = {"spark.master": "yarn", GROWS: "false", "spark.executor.memoryOverhead": "3g", "spark.log.level": "INFO"}
    chosen = settings(site | {"spark.speculation": "true"})
    assert {name: chosen[name] for name in site} == site
    assert chosen["spark.speculation"] == "false"


@pytest.mark.parametrize("key", ["spark.archives", "spark.yarn.dist.archives"])
def test_the_bundle_goes_before_the_sites_own_python_path(key):
    given = {"spark.master": "yarn", "spark.executorEnv.PYTHONPATH": "/opt/site"}
    assert settings(given | {key: "a.zip,b.tar.gz#emotionet"})["spark.executorEnv.PYTHONPATH"] == "emotionet:/opt/site"
    assert settings(given | {key: "a.zip"})["spark.executorEnv.PYTHONPATH"] == "/opt/site"


def test_code_that_comes_by_py_files_is_not_asked_for_the_daemon():
    assert "spark.python.daemon.module" in settings({"spark.submit.pyFiles": ""})
    assert "spark.python.daemon.module" not in settings({"spark.submit.pyFiles": "emotionet.zip"})


@pytest.mark.parametrize(
    ("conf", "wanted"),
    [
        ({}, 8),
        ({"spark.task.cpus": "2"}, 4),
        ({GROWS: "true"}, 16),
        ({GROWS: "true", "spark.dynamicAllocation.maxExecutors": "3", "spark.executor.cores": "4"}, 12),
    ],
)
def test_more_tasks_than_cores_are_wanted_only_where_that_brings_executors(conf, wanted):
    context = SimpleNamespace(getConf=lambda: conf, defaultParallelism=8)
    assert slots(SimpleNamespace(sparkContext=context)) == wanted


def test_workers_keep_the_pyspark_of_another_spark_than_the_installed():
    def path(home):
        return [f"{home}/python/lib/pyspark.zip", f"{home}/python/lib/py4j-src.zip", f"{home}/jars/spark-core.jar"]

    installed = [str(SPARK_HOME.parent), "mine.zip"]
    assert without_archives(path(SPARK_HOME) + installed) == installed
    assert without_archives(path("/opt/spark") + installed) == path("/opt/spark")[:2] + installed
    assert without_archives(path("/opt/spark")) == path("/opt/spark")[:2]


def test_duckdb_without_room_to_spill_names_the_temporary_folder(tmp_path):
    small = {"memory_limit": "20MB", "temp_directory": str(tmp_path), "threads": 1}
    with duckdb.connect(config=small) as database, pytest.raises(duckdb.Error) as failure:
        database.execute("SET max_temp_directory_size = '1MB'")
        database.execute("CREATE TABLE numbers AS SELECT random() FROM range(10_000_000)")
    assert "set TMPDIR" in explain(failure.value)


def test_a_connection_that_ctrl_c_broke_is_not_reported_as_a_failure(monkeypatch):
    def collect(*_, **__):
        try:
            raise KeyboardInterrupt
        finally:  # as pyspark asks the JVM for the job's result
            raise Py4JError from Py4JNetworkError("Broken pipe")

    monkeypatch.setattr(app, "app", collect)
    monkeypatch.setattr(cli.logging, "disable", lambda _: None)
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert ended.value.code == 130
