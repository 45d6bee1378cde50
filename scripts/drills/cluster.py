"""Runs the job on standalone clusters and on S3, all on loopback, and compares the rows with a local run's.

`standalone` starts, for each Spark, a master and two workers whose Python has none of our packages. Through that
Spark's spark-submit it ships scripts/bundle's archive, runs the job on the photos and a short clip, and then asks the
Python interface and `sql`. On the first Spark it kills an executor in the middle.
`pip install --no-deps --target DIR pyspark==VERSION` makes DIR/pyspark a Spark.
`s3` needs SeaweedFS's `weed` and, for Spark SQL, the jars of hadoop-aws and its AWS SDK.

usage: python scripts/drills/cluster.py PHOTOS standalone [--spark HOME...] | s3 --weed PATH --jars A.jar,B.jar
"""

import argparse
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE

import requests
from submitted import MARK

from emotionet_jobs.cluster.jvm import NO_OPTIMISING
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support.crashes import assert_same, assert_tidy, commits, views
from support.launch import EMOTIONET, ENVIRONMENT, ROOT, SPARK_HOME
from support.mock_s3 import KEYS, pointed_at
from support.videos import make_video

BATCHES = 3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(ready: Callable[[], object], seconds: int = 300) -> None:
    for _ in range(5 * seconds):
        with contextlib.suppress(requests.ConnectionError):
            if ready():
                return
        time.sleep(0.2)
    raise TimeoutError


@contextlib.contextmanager
def serving(command: list, environment: dict, log: Path) -> Iterator[subprocess.Popen]:
    with log.open("a") as out:
        server = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=out, stderr=out, start_new_session=True
        )
    try:
        yield server
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def submit(home: Path, *words: object, **environment: object) -> subprocess.Popen:
    command = list(map(str, [home / "bin/spark-submit", *words]))
    settings = ENVIRONMENT | {"SPARK_HOME": home, "SPARK_SUBMIT_OPTS": NO_OPTIMISING} | environment
    return subprocess.Popen(command, cwd=ROOT, env=settings, stdout=PIPE, stderr=PIPE, text=True)


def output(job: subprocess.Popen) -> str:
    said, logged = job.communicate(timeout=1800)
    assert job.returncode == 0, said + logged
    return said


def job(photos: Path, lake: object) -> list:
    return ["jobs/run.py", photos, "--lake", lake, "--batch-size", len(list(photos.rglob("*"))) // BATCHES + 1]


def rows(location: object) -> dict:
    lake = Lake.open(location)
    frames = duckdb_views.select(lake, "FROM frames ORDER BY frame, face").to_pandas()
    assert len(frames)
    return views(lake) | {("frames", "duckdb"): frames}


def answers(home: Path, options: list, photos: Path, lake: Path, **environment: object) -> str:
    said = output(submit(home, *options, "scripts/drills/submitted.py", photos, lake, **environment))
    return said[said.index(MARK) :]


@contextlib.contextmanager
def cluster(home: Path, scratch: Path) -> Iterator[list[subprocess.Popen]]:
    """Yield the workers of a cluster whose spark-defaults.conf is in `scratch`. It gives executors only on demand."""
    venv.create(scratch / "bare", symlinks=True)
    assert subprocess.run([scratch / "bare/bin/python3", "-c", "import numpy"], capture_output=True).returncode
    environment = ENVIRONMENT | {
        "PATH": f"{scratch}/bare/bin:/usr/bin:/bin",
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": versions(home)[0],
        "SPARK_DAEMON_JAVA_OPTS": f"{NO_OPTIMISING} -Dspark.master.rest.enabled=false",
    }
    url, page, log = f"spark://127.0.0.1:{(port := free_port())}", free_port(), scratch / "servers.log"
    site = {"master": url, "executor.cores": 1, "dynamicAllocation.enabled": "true", "ui.enabled": "false"}
    (scratch / "spark-defaults.conf").write_text("".join(f"spark.{key} {value}\n" for key, value in site.items()))
    with contextlib.ExitStack() as servers:

        def serve(name: str, *words: object) -> subprocess.Popen:
            command = [home / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", *words]
            return servers.enter_context(serving(command, environment, log))

        serve("master.Master", "--port", port, "--webui-port", page)
        size = ["--cores", 1, "--memory", "2g", "--webui-port", 0]
        workers = [serve("worker.Worker", *size, "--work-dir", scratch / f"work{n}", url) for n in (1, 2)]
        wait_for(lambda: requests.get(f"http://127.0.0.1:{page}/json/", timeout=30).json()["aliveworkers"] == 2)
        yield workers


def versions(home: Path) -> list[str]:
    """Return those of Scala and Spark."""
    return next(home.glob("jars/spark-core_*.jar")).stem.removeprefix("spark-core_").split("-", 1)


def kill_executor(worker: subprocess.Popen) -> bool:
    children = subprocess.run(["ps", "--ppid", str(worker.pid), "-o", "pid="], capture_output=True).stdout.split()
    for pid in children:
        os.kill(int(pid), signal.SIGKILL)
    return bool(children)


def standalone(photos: Path, scratch: Path, homes: list[Path]) -> None:
    subprocess.run([ROOT / "scripts/bundle", bundle := scratch / "emotionet.tar.gz"], check=True)
    shipped, wanted = ["--archives", f"{bundle}#emotionet"], rows(scratch / "local")
    wanted_answers = answers(SPARK_HOME, ["--properties-file", "conf/local.conf"], photos, scratch / "local")
    for home in homes:
        with tempfile.TemporaryDirectory() as folder, cluster(home, Path(folder)) as workers:
            run = submit(home, *shipped, *job(photos, lake := Path(folder, "lake")), SPARK_CONF_DIR=folder)
            if home == homes[0]:
                wait_for(lambda run=run, lake=lake: commits(lake)["images"] or run.poll() is not None, 1800)
                assert any(map(kill_executor, workers)), output(run)
            output(run)
            assert all(any(Path(folder, f"work{n}").glob("app-*/*")) for n in (1, 2)), "a worker had no executor"
            assert_same(rows(lake), wanted)
            assert_tidy(lake)
            own = [*shipped, "--conf", "spark.executorEnv.PYTHONPATH=emotionet"]
            assert (got := answers(home, own, photos, lake, SPARK_CONF_DIR=folder)) == wanted_answers, got
        counts = ", ".join(f"{len(frame)} {view}" for (view, _), frame in wanted.items())
        print(f"Spark {versions(home)[1]}: the local run's rows ({counts}) and answers", flush=True)


def s3(photos: Path, scratch: Path, weed: str, jars: str) -> None:
    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    endpoint, lake = f"http://127.0.0.1:{ports['-s3.port']}", "s3://faces/lake"
    server = [weed, "server", f"-dir={scratch}", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=99"]
    server += [
        "-master.volumeSizeLimitMB=500",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        *(f"{k}={v}" for k, v in ports.items()),
    ]
    s3a = {
        "endpoint": endpoint,
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEYS["ACCESS_KEY_ID"],
        "secret.key": KEYS["SECRET_ACCESS_KEY"],
    }
    settings = " ".join(f"--conf spark.hadoop.fs.s3a.{name}={value}" for name, value in s3a.items())
    with_jars = {"PYSPARK_SUBMIT_ARGS": f"--properties-file {ROOT}/conf/s3.conf --jars {jars} {settings} pyspark-shell"}
    with pointed_at(endpoint) as client, serving(server, ENVIRONMENT, scratch / "servers.log"):
        wait_for(lambda: requests.get(endpoint, timeout=30) is not None)
        client.create_bucket(Bucket="faces")
        for run in [submit(SPARK_HOME, "--properties-file", "conf/local.conf", *job(photos, lake)) for _ in range(2)]:
            output(run)
        assert_same(rows(lake), rows(scratch / "local"))
        query = [EMOTIONET, "sql", "SELECT face_id, aus, keywords FROM expressions ORDER BY 1", "--format", "csv"]
        printed = {
            subprocess.check_output([*query, "--lake", place], env=ENVIRONMENT | with_jars)
            for place in (lake, scratch / "local")
        }
        assert len(printed) == 1
        (image_id,) = duckdb_views.select(Lake.open(lake), "SELECT min(image_id) FROM expressions")[0].to_pylist()
        for place in (lake, scratch / "local"):
            subprocess.run([EMOTIONET, "forget", "--image", image_id, "--lake", place], env=ENVIRONMENT, check=True)
        assert_same(views(Lake.open(lake)), views(Lake.open(scratch / "local")))
    print("s3: two runs at once, and then a forget, left the local lake's rows; Spark SQL agrees")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda path: Path(path).resolve())
    parser.add_argument("drill", choices=["standalone", "s3"])
    parser.add_argument("--weed", default="weed")
    parser.add_argument("--jars")
    parser.add_argument("--spark", nargs="+", type=lambda path: Path(path).resolve(), default=[SPARK_HOME])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = shutil.copytree(given.photos, Path(folder, "photos"))
        make_video(inputs / "clip.mp4", frames=30, height=360)
        output(submit(SPARK_HOME, "--properties-file", "conf/local.conf", *job(inputs, Path(folder, "local"))))
        if given.drill == "s3":
            s3(inputs, Path(folder), given.weed, given.jars)
        else:
            standalone(inputs, Path(folder), given.spark)
