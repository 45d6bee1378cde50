import re
import shutil
import subprocess

import pytest

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake.commits import Lake
from support.crashes import assert_same, views
from support.launch import EMOTIONET, ENVIRONMENT, ROOT, SPARK_SUBMIT

PHOTO = PHOTOS / "collins.jpg"


def call(*command, cwd=None, **environment):
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT | environment, capture_output=True, text=True)


@pytest.mark.parametrize("master", ["local[1]", "local-cluster[2,1,2048]"])
def test_spark_submit_gives_the_same_rows_on_any_master(master, lake, photos, tmp_path):
    settings = [
        "--properties-file",
        ROOT / "conf/local.conf",
        "--conf",
        "spark.sql.execution.arrow.maxRecordsPerBatch=1",
    ]
    done = call(SPARK_SUBMIT, "--master", master, *settings, ROOT / "jobs/run.py", photos, "--lake", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_same(views(Lake.open(tmp_path)), views(lake))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "nowhere", "--lake", "new"], "nowhere does not exist"),
        (["run", PHOTO, "--lake", "."], "not a lake"),
        (["run", PHOTO, "--lake", "notes.txt"], "notes.txt"),
        (["run", PHOTO, "--lake", "/proc/lake"], "/proc/lake"),
        (["run", PHOTO, "--lake", "ftp://localhost/lake"], "ftp://"),
        (["run", PHOTO, "--lake", "new", "--model", "notes.txt"], "notes.txt is damaged"),
        (["run", PHOTO, "--lake", "new", "--master", "lokal"], "lokal"),
        (["annotate", "--lake", "new"], "no lake"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(arguments, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("not a model")
    done = call(EMOTIONET, *arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert cause in done.stderr


def test_a_missing_java_says_what_to_install(tmp_path):
    done = call(EMOTIONET, "run", PHOTO, "--lake", tmp_path, JAVA_HOME=str(tmp_path / "none"))
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "Java 17" in done.stderr


def test_a_wrong_python_says_what_to_install(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("pins.txt", "pins-dev.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    done = call(tmp_path / "scripts/emotionet", "demo", PYTHON="false")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "Python 3.11" in done.stderr


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_run_on_files_addresses_nothing_beyond_this_machine(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", tmp_path / "calls"]
    done = call(*trace, EMOTIONET, "run", PHOTO, "--lake", tmp_path / "lake")
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"Crawl .*: 1\n +1  annotated\n", done.stderr)
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', calls))
    assert "127.0.0.1" in addresses  # Python and the JVM talk over loopback
    assert addresses <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in calls


def test_the_version_is_the_newest_of_the_changelog():
    newest = re.search(r"^## (.+)$", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert call(EMOTIONET, "--version").stdout == f"emotionet {newest}\n"
