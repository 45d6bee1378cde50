"""Measure the CPU time and peak memory of `export` on made-up lakes, of which one is ten times the other.

.venv/bin/python scripts/benchmarks/export.py [--faces 60000] [--lakes DIR]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.launch import EMOTIONET, ROOT

PICTURES, STIMULI = 20_000, 100


def lake_of(folder: Path, faces: int) -> Path:
    """Make a lake in another process, since a child's peak memory starts at its parent's."""
    if not (lake := folder / str(faces)).exists():
        subprocess.run([sys.executable, ROOT / "scripts/generate/make_lake.py", lake, f"--faces={faces}"], check=True)
    return lake


def measure(lake: Path, layout: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [EMOTIONET, "export", "--lake", lake, "--out", out, "--as", layout, *options]
        _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, EMOTIONET, list(map(str, command))), 0)
        if status:
            sys.exit(f"the export as {layout} failed")
        faces = json.loads(Path(out, "datasheet.json").read_text())["counts"]["faces"]
    cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(f"{layout:<12}{faces:>10,} faces{cpu:7.1f} s of CPU{megabytes:7,} MB", flush=True)


def main(faces: int, lakes: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (lake_of(lakes or Path(scratch), count) for count in (faces, 10 * faces))
        measure(small, "manifest")
        measure(large, "manifest")
        for layout in ("crops", "huggingface", "webdataset"):
            measure(small, layout, f"--limit={PICTURES}")
        measure(small, "stimuli", f"--limit={STIMULI}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faces", type=int, default=60_000, help="in the smaller lake")
    parser.add_argument("--lakes", type=Path, help="a folder in which to keep the lakes for the next time")
    main(**vars(parser.parse_args()))
