"""Measures what a growing job costs.

`increment` times adding PHOTOS to an empty lake and to one of a million made-up faces.
`memory` runs PHOTOS and samples the resident memory of every process (Linux only).

usage: python scripts/benchmarks/scale.py increment|memory PHOTOS
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from speed import seconds
from support.launch import EMOTIONET, ENVIRONMENT
from support.made_up_lake import make_lake


def increment(photos: Path, scratch: Path) -> None:
    make_lake(scratch / "million", 1_000_000)
    empty, full = [], []
    for turn in range(3):
        grown = shutil.copytree(scratch / "million", scratch / f"full{turn}", copy_function=os.link)
        empty.append(seconds(EMOTIONET, "run", photos, "--lake", scratch / f"empty{turn}"))
        full.append(seconds(EMOTIONET, "run", photos, "--lake", grown))
    into_empty, into_full = statistics.median(empty), statistics.median(full)
    print(f"empty lake {into_empty:.1f} s, a million faces {into_full:.1f} s: {into_full / into_empty:.2f}x")


def memory(photos: Path, scratch: Path) -> None:
    start, samples = time.perf_counter(), defaultdict(list)
    run = subprocess.Popen([EMOTIONET, "run", photos, "--lake", scratch], env=ENVIRONMENT, start_new_session=True)
    while run.poll() is None:
        listing = subprocess.run(["ps", "-s", str(run.pid), "-o", "pid=,rss=,comm="], capture_output=True, text=True)
        largest = {"driver": 0, "JVM": 0, "largest worker": 0}
        for pid, kilobytes, name, *_ in map(str.split, listing.stdout.splitlines()):
            kind = "driver" if int(pid) == run.pid else "JVM" if name == "java" else "largest worker"
            largest[kind] = max(largest[kind], int(kilobytes) // 1024)
        for kind, megabytes in largest.items():
            samples[kind].append(megabytes)
        time.sleep(0.2)
    assert run.returncode == 0
    print(f"{time.perf_counter() - start:.0f} s; peak MB in each fifth of the run:")
    for kind, sizes in samples.items():
        print(f"  {kind}: {[max(sizes[n * len(sizes) // 5 : (n + 1) * len(sizes) // 5]) for n in range(5)]}")
    for folder in sorted(path for path in scratch.iterdir() if path.is_dir()):
        print(f"  {folder.name}: {sum(file.stat().st_size for file in folder.rglob('*')) / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["increment", "memory"])
    parser.add_argument("photos", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"increment": increment, "memory": memory}[given.measure](given.photos, Path(folder))
