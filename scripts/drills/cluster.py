"""Runs the job on a standalone cluster and on S3, all on loopback, and compares the rows with a local run's.

`standalone` starts a master and two workers whose Python has none of our packages, ships scripts/bundle's archive,
and kills an executor in the middle.
`s3` needs SeaweedFS's `weed` and, for Spark SQL, the jars of hadoop-aws and its AWS SDK.

usage: python scripts/drills/cluster.py PHOTOS standalone | s3 --weed PATH --jars A.jar,B.jar
"""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path

import requests

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support.crashes import assert_same, assert_tidy, commits, finish, start, views
from support.launch import EMOTIONET, ENVIRONMENT, ROOT, SPARK_HOME, SPARK_SUBMIT

BATCH = 200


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


def submit(settings: list, photos: Path, lake: object) -> subprocess.Popen:
    command = [SPARK_SUBMIT, *settings, "jobs/run.py", photos, "--lake", lake, "--batch-size", BATCH]
    return subprocess.Popen(list(map(str, command)), cwd=ROOT, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)


def standalone(photos: Path, scratch: Path, wanted: dict) -> None:
    subprocess.run([ROOT / "scripts/bundle"], check=True)
    venv.create(scratch / "bare", symlinks=True)
    assert subprocess.run([scratch / "bare/bin/python3", "-c", "import numpy"], capture_output=True).returncode
    environment = ENVIRONMENT | {"PATH": f"{scratch}/bare/bin:/usr/bin:/bin", "SPARK_HOME": str(SPARK_HOME)}
    environment["SPARK_SCALA_VERSION"] = "2.13"
    port, page, launcher = free_port(), free_port(), SPARK_HOME / "bin/spark-class"
    url, lake, log = f"spark://127.0.0.1:{port}", scratch / "cluster", scratch / "servers.log"

    def state() -> dict:
        return requests.get(f"http://127.0.0.1:{page}/json/", timeout=30).json()

    with contextlib.ExitStack() as servers:
        master = [launcher, "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1", "--port", port]
        no_rest = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        servers.enter_context(serving([*master, "--webui-port", page], environment | no_rest, log))
        worker = [launcher, "org.apache.spark.deploy.worker.Worker", "--host", "127.0.0.1", "-c", 1, "-m", "2g"]
        workers = [
            servers.enter_context(serving([*worker, "-d", scratch / f"work{n}", url], environment, log)) for n in (1, 2)
        ]
        wait_for(lambda: state()["aliveworkers"] == 2)
        run = submit(["--master", url, "--properties-file", "conf/cluster.conf"], photos, lake)
        wait_for(lambda: commits(lake)["downloads"] >= 2 or run.poll() is not None)
        time.sleep(1)  # into the second batch's filter
        killed = subprocess.run(["pkill", "-9", "-P", str(workers[0].pid), "java"]).returncode == 0
        finish(run)
        executors = [path.name for path in scratch.glob("work*/app-*/*")]
    assert killed and len(executors) == 3, executors
    assert_same(views(Lake.open(lake)), wanted)
    assert_tidy(lake)
    print("standalone: an executor was killed and replaced, and the rows are the local run's")


def s3(photos: Path, scratch: Path, wanted: dict, weed: str, jars: str) -> None:
    import boto3

    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    endpoint, lake = f"http://127.0.0.1:{ports['-s3.port']}", "s3://faces/lake"
    keys = {"AWS_ACCESS_KEY_ID": "drill", "AWS_SECRET_ACCESS_KEY": "drill-secret", "AWS_DEFAULT_REGION": "us-east-1"}
    for environment in (os.environ, ENVIRONMENT):
        environment.update(keys, AWS_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true")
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
        "access.key": keys["AWS_ACCESS_KEY_ID"],
        "secret.key": keys["AWS_SECRET_ACCESS_KEY"],
    }
    settings = " ".join(f"--conf spark.hadoop.fs.s3a.{name}={value}" for name, value in s3a.items())
    with_jars = {"PYSPARK_SUBMIT_ARGS": f"--properties-file {ROOT}/conf/s3.conf --jars {jars} {settings} pyspark-shell"}
    with serving(server, ENVIRONMENT, scratch / "servers.log"):
        wait_for(lambda: requests.get(endpoint, timeout=30) is not None)
        boto3.client("s3").create_bucket(Bucket="faces")
        for run in [submit(["--properties-file", "conf/local.conf"], photos, lake) for _ in range(2)]:
            finish(run)
        assert_same(views(Lake.open(lake)), wanted)
        query = [EMOTIONET, "sql", "SELECT face_id, aus, keywords FROM expressions ORDER BY 1", "--format", "csv"]
        answers = {
            subprocess.check_output([*query, "--lake", place], env=ENVIRONMENT | with_jars)
            for place in (lake, scratch / "local")
        }
        assert len(answers) == 1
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
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        finish(start(given.photos, Path(folder, "local"), BATCH))
        local = views(Lake.open(Path(folder, "local")))
        if given.drill == "s3":
            s3(given.photos, Path(folder), local, given.weed, given.jars)
        else:
            standalone(given.photos, Path(folder), local)
