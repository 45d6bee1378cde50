"""Trains on a made-up database of DISFA's size and layout, and reports the peak memory of all processes together.

usage: python scripts/benchmarks/training.py LABELS.csv [--frames 130000] [--master URL]
Each of 27 videos shows its own share of the CSV's photos again and again, each time moved a little. Linux only.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import Sample
from emotionet_schemas.facs import PAPER_AUS
from support.launch import EMOTIONET, ENVIRONMENT

SUBJECTS, SIDE = 27, 256


def write_subject(root: Path, name: str, samples: list[Sample], frames: int) -> None:
    labels, videos = root / "ActionUnit_Labels" / name, root / "Videos_LeftCamera"
    labels.mkdir(parents=True)
    videos.mkdir(exist_ok=True)
    random, shown = np.random.default_rng(0), np.arange(frames) * len(samples) // frames
    photos = [cv2.resize(np.asarray(cv2.imread(sample.path)), (SIDE, SIDE)) for sample in samples]
    video = cv2.VideoWriter(
        str(videos / f"LeftVideo{name}_comp.avi"), cv2.VideoWriter.fourcc(*"XVID"), 20, (SIDE, SIDE)
    )
    for at in shown:
        move = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), random.uniform(-5, 5), random.uniform(0.9, 1))
        video.write(cv2.warpAffine(photos[at], move, (SIDE, SIDE)))
    video.release()
    for au in PAPER_AUS:
        lines = (f"{frame},{samples[at].levels.get(au, 0)}\n" for frame, at in enumerate(shown, 1))
        (labels / f"{name}_au{au}.txt").write_text("".join(lines))


def resident_bytes(pid: int) -> int:
    """Return the resident memory of a process and of all below it. Shared pages count for each."""
    with contextlib.suppress(OSError, StopIteration):
        process = Path(f"/proc/{pid}")
        own = next(line for line in (process / "status").read_text().splitlines() if line.startswith("VmRSS"))
        children = (child for file in process.glob("task/*/children") for child in file.read_text().split())
        return 1024 * int(own.split()[1]) + sum(resident_bytes(int(child)) for child in children)
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--frames", type=int, default=130_000)
    parser.add_argument("--master", default="local[2]")
    arguments = parser.parse_args()
    samples = [
        sample for sample in read_table(arguments.labels) if sample.photo is not False and sample.split != "test"
    ]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for subject in range(SUBJECTS):
            write_subject(root, f"SN{subject:03d}", samples[subject::SUBJECTS], -(-arguments.frames // SUBJECTS))
        start, peak = time.monotonic(), 0
        command = [str(EMOTIONET), "train", folder, "--out", f"{folder}/model.npz", "--master", arguments.master]
        with subprocess.Popen(command, env=ENVIRONMENT) as job:
            while job.poll() is None:
                peak = max(peak, resident_bytes(job.pid))
                time.sleep(0.2)
        if job.returncode:
            raise SystemExit("training failed")
        print(f"{arguments.frames:,} frames: {time.monotonic() - start:.0f} s, peak memory {peak / 1e9:.2f} GB")
        check = ["evaluate", arguments.labels, "--model", f"{folder}/model.npz", "--master", arguments.master]
        subprocess.run([EMOTIONET, *check], env=ENVIRONMENT, check=True)


if __name__ == "__main__":
    main()
