"""Time `query` on a million made-up faces, and `inspect` on a photo and on 720p video, start-up included.

.venv/bin/python scripts/benchmarks/query.py [--lake LAKE] [--faces 1000000]
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from emotionet_jobs.cli.demo import PHOTOS
from support.made_up_lake import make_lake
from support.videos import make_video

COMMAND = Path(sys.executable).with_name("emotionet")
FRAMES = 900
QUERIES = [
    "--emotion happiness",
    "--emotion fear",
    "--au 4",
    "--au 6",
    "--concept anxiety",
    "--concept disapproval",
    "--au 1:C",
    "--au 12 --top-third",
    "--au 12 --licence cc-by",
    "--emotion happy --gallery gallery.html",
    "--emotion fear --format csv",
]


def measure(label: str, arguments: list[str], folder: Path, repeats: int, frames: int = 0) -> None:
    walls, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(repeats):
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([COMMAND, *arguments], cwd=folder, check=True, **quiet)
        walls.append(time.perf_counter() - start)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), statistics.median(walls)
    cpu = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / repeats
    print(
        f"{label:<48}{wall:6.2f} s{cpu:7.2f} s of CPU" + (f"{frames / wall:7.0f} frames/s" if frames else ""),
        flush=True,
    )


def main(lake: Path | None, faces: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        location = str(lake.resolve()) if lake else make_lake(folder / "lake", faces).location
        measure("--help", ["--help"], folder, repeats)
        for command in [*(f"query {options}" for options in QUERIES), "status", "report"]:
            measure(command, [*command.split(), "--lake", location], folder, repeats)
        measure("inspect, one photo", ["inspect", str(PHOTOS / "collins.jpg")], folder, repeats)
        scenes = {"one face": ("collins.jpg",), "two faces": ("collins.jpg", "hopper.jpg"), "no face": ("rocket.jpg",)}
        for name, photos in scenes.items():
            make_video(folder / "video.mp4", FRAMES, photos)
            measure(f"inspect, 720p, {name}", ["inspect", "video.mp4", "--format", "csv"], folder, repeats, FRAMES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lake", type=Path, help="a lake from make_lake.py; by default a new one is made")
    parser.add_argument("--faces", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is printed")
    main(**vars(parser.parse_args()))
