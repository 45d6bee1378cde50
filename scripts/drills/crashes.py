"""Kills and races real runs, and checks that a rerun ends with the rows of an undisturbed one.

usage: python scripts/drills/crashes.py PHOTOS [--kills 30] [--races 5] [--batch-size 40] [--seed 0]
"""

import argparse
import tempfile
from pathlib import Path

from support.crashes import drill

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    for name, default in (("kills", 30), ("races", 5), ("batch-size", 40), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        hit = drill(given.photos, Path(folder), given.kills, given.races, given.batch_size, given.seed)
    print(f"{hit.total()} kills and {given.races} races ended with the undisturbed rows: {dict(sorted(hit.items()))}")
