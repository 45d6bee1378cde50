"""Measures what a run costs beside a large lake, such as one of scripts/generate/make_lake.py (Linux only).

`increment` adds PHOTOS to an empty lake and to a copy of LAKE.
`overhead` does so with made-up images whose pixels cost nothing, which leaves all the other work.
`slots` adds such images on many task slots, with a sleep for the work on pixels, and tells how busy the slots were.
`forget` forgets the largest domain of a made-up lake, in place.
`memory` runs PHOTOS into an empty lake.

usage: python scripts/benchmarks/scale.py MEASURE [--lake LAKE] [--photos PHOTOS] [--images N]
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from support import sleepers
from support.launch import EMOTIONET, ENVIRONMENT
from support.made_up_lake import LARGE_DOMAIN


@dataclass
class Usage:
    seconds: float = 0
    driver_cpu: float = 0
    megabytes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # samples, by kind of process

    def __str__(self) -> str:
        peaks = ", ".join(f"{kind} {max(sizes)} MB" for kind, sizes in self.megabytes.items())
        return f"{self.seconds:.1f} s, of the driver's CPU {self.driver_cpu:.1f} s; {peaks}"


def watched(*command: object, **environment: str) -> Usage:
    time.sleep(1.5)  # the last JVM is still shutting down
    usage, start = Usage(), time.perf_counter()
    run = subprocess.Popen([*map(str, command)], env=ENVIRONMENT | environment, start_new_session=True)
    while True:
        ticks = Path(f"/proc/{run.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        usage.driver_cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        listing = subprocess.run(["ps", "-s", str(run.pid), "-o", "pid=,rss=,comm="], capture_output=True, text=True)
        largest = {"driver": 0, "JVM": 0, "largest worker": 0}
        for pid, kilobytes, name, *_ in map(str.split, listing.stdout.splitlines()):
            kind = "driver" if int(pid) == run.pid else "JVM" if name == "java" else "largest worker"
            largest[kind] = max(largest[kind], int(kilobytes) // 1024)
        for kind, megabytes in largest.items():
            usage.megabytes[kind].append(megabytes)
        try:
            assert run.wait(0.5) == 0
        except subprocess.TimeoutExpired:
            continue
        usage.seconds = time.perf_counter() - start
        return usage


def linked(lake: Path | None, copy: Path) -> Path:
    """Files are replaced, never changed, so hard links make a copy."""
    return shutil.copytree(lake, copy, copy_function=os.link) if lake else copy


def made_up_images(given: argparse.Namespace, scratch: Path) -> Path:
    folder = given.photos or scratch / "images"
    if not folder.exists():
        sleepers.write_images(folder, given.images)
    return folder


def sleepy_run(images: Path, lake: Path, master: str, sleep_ms: str) -> Usage:
    """Run with `support.sleepers`, and leave Spark's log of events beside the lake."""
    (logs := lake.with_suffix(".logs")).mkdir()
    settings = {"python.daemon.module": sleepers.__name__, "eventLog.enabled": "true", "eventLog.dir": logs}
    settings |= {"eventLog.compress": "false", "eventLog.rolling.enabled": "false"}
    (logs / "spark-defaults.conf").write_text("".join(f"spark.{key} {value}\n" for key, value in settings.items()))
    command = sys.executable, "-m", sleepers.__name__, "run", images, "--lake", lake, "--master", master
    return watched(*command, SLEEP_MS=sleep_ms, SPARK_CONF_DIR=str(logs))


def increment(given: argparse.Namespace, scratch: Path) -> None:
    times = defaultdict(list)
    for turn in range(3):
        for name, lake in {"empty": None, "large": given.lake}.items():
            usage = watched(EMOTIONET, "run", given.photos, "--lake", linked(lake, scratch / f"{name}{turn}"))
            times[name].append(usage.seconds)
            print(f"{name}: {usage}")
    empty, large = (statistics.median(values) for values in times.values())
    print(f"medians: {empty:.1f} s and {large:.1f} s, {large / empty:.2f}x")


def overhead(given: argparse.Namespace, scratch: Path) -> None:
    images = made_up_images(given, scratch)
    for name, lake in {"empty": None, "large": given.lake}.items():
        print(f"{name}: {sleepy_run(images, linked(lake, scratch / name), 'local[*]', '0,0,0')}")
        print_tasks(scratch / f"{name}.logs")


def slots(given: argparse.Namespace, scratch: Path) -> None:
    images, lake = made_up_images(given, scratch), linked(given.lake, scratch / "lake")
    print(usage := sleepy_run(images, lake, f"local[{given.slots}]", given.sleep_ms))
    tasks = print_tasks(scratch / "lake.logs")
    busy, first, last = sum(stop - start for start, stop in tasks), min(tasks)[0], max(stop for _, stop in tasks)
    print(f"slots busy: {busy / given.slots / usage.seconds:.1%} of the whole command", end="")
    print(f", {busy / given.slots / (last - first):.1%} from the first task to the last")
    edges = [first + (last - first) * n / 20 for n in range(21)]
    spans = list(itertools.pairwise(edges))
    shares = [sum(max(0, min(stop, b) - max(start, a)) for start, stop in tasks) / (b - a) for a, b in spans]
    print("busy slots in each twentieth:", *(f"{share:.0f}" for share in shares))
    print_fifths(usage)


def print_tasks(logs: Path) -> list[tuple[float, float]]:
    """Print the seconds of each kind of task, and return when each task began and ended."""
    (log,) = logs.glob("local-*")
    labels, seconds, counts, tasks = {}, Counter(), Counter(), []
    for event in map(json.loads, log.read_text().rpartition("\n")[0].splitlines()):
        if event["Event"] == "SparkListenerJobStart":
            about = event["Properties"]
            labels |= dict.fromkeys(
                event["Stage IDs"], about.get("spark.job.description") or about["spark.scheduler.pool"]
            )
        elif event["Event"] == "SparkListenerTaskEnd":
            tasks.append((event["Task Info"]["Launch Time"] / 1000, event["Task Info"]["Finish Time"] / 1000))
            seconds[labels[event["Stage ID"]]] += tasks[-1][1] - tasks[-1][0]
            counts[labels[event["Stage ID"]]] += 1
    print("; ".join(f"{label}: {total:.0f} s in {counts[label]} tasks" for label, total in seconds.most_common()))
    return tasks


def print_fifths(usage: Usage) -> None:
    print("peak MB in each fifth of the run:")
    for kind, sizes in usage.megabytes.items():
        print(f"  {kind}: {[max(sizes[n * len(sizes) // 5 : (n + 1) * len(sizes) // 5]) for n in range(5)]}")


def forget(given: argparse.Namespace, _: Path) -> None:
    print(watched(EMOTIONET, "forget", "--domain", LARGE_DOMAIN, "--lake", given.lake))


def memory(given: argparse.Namespace, scratch: Path) -> None:
    print(usage := watched(EMOTIONET, "run", given.photos, "--lake", scratch))
    print_fifths(usage)
    for folder in sorted(path for path in scratch.iterdir() if path.is_dir()):
        print(f"  {folder.name}: {sum(file.stat().st_size for file in folder.rglob('*')) / 1e6:.1f} MB")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (increment, overhead, slots, forget, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--lake", type=Path)
    parser.add_argument("--photos", type=Path, help="for made-up images, a folder in which they are kept")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--sleep-ms", default="10,2,0.3", help="for an image, a face and a pair of thumbnails")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[arguments.measure](arguments, Path(folder))
