"""Let a label table's test split play the coder of an audit, and see how often the intervals hold the true precision.

.venv/bin/python scripts/benchmarks/audit.py LABELS.csv --lake LAKE [--seeds 5]

LAKE is filled with the test photos first, unless it exists. Each label is of its photo's largest face.
"""

import argparse
import csv
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.lake import duckdb_views, packs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.review.audits import ALL, USUAL_SIZE, Audit
from emotionet_jobs.review.code_sheets import save_sheet
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import TEST
from emotionet_schemas.facs import au_column
from support.launch import EMOTIONET

LARGEST = """
    SELECT face_id, image_id, aus FROM expressions
    QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY width * height DESC, face_id) = 1
"""


def draws(lake: Lake, seeds: int) -> dict[tuple[int, int], Audit]:
    with duckdb_views.connect(lake) as connection:
        model = Abilities(connection)
        return {
            (au, n): Audit.draw(lake, model, au_column(au), USUAL_SIZE, n) for au in model.aus for n in range(seeds)
        }


def main(labels: Path, lake: Path, seeds: int) -> None:
    samples = [sample for sample in read_table(labels) if sample.split == TEST and sample.levels]
    levels = {packs.image_id(Path(sample.path).read_bytes()): sample.levels for sample in samples}
    if not lake.exists():
        subprocess.run([EMOTIONET, "run", *(sample.path for sample in samples), "--lake", lake], check=True)
    with tempfile.TemporaryDirectory(dir=lake.parent) as scratch:
        copy = Lake.open(shutil.copytree(lake, Path(scratch, "lake"), copy_function=os.link))
        faces = duckdb_views.select(copy, LARGEST).to_pylist()
        truths = {face["face_id"]: levels[face["image_id"]] for face in faces}
        asked = {(face_id, au) for (au, _), audit in draws(copy, seeds).items() for face_id in audit.sample}
        with (sheet := Path(scratch, "answers.csv")).open("w", newline="") as file:
            answers = ((face_id, au, truths.get(face_id, {}).get(au)) for face_id, au in sorted(asked))
            rows = [
                (*key, "labels", "unsure" if level is None else "yes" if level else "no") for *key, level in answers
            ]
            csv.writer(file).writerows([("face_id", "audit", "coder", "verdict"), *rows])
        save_sheet(copy, sheet)
        audits = draws(copy, seeds)
    covered = dict.fromkeys(range(seeds), 0)
    for (au, seed), audit in audits.items():
        detected = (truths[face["face_id"]].get(au) for face in faces if au in face["aus"])
        coded = [level > 0 for level in detected if level is not None]
        truth, (found,) = sum(coded) / len(coded), [share for share in audit.shares() if share.group == ALL]
        covered[seed] += found.low <= truth <= found.high
        if not seed:
            estimate = f"{found.share:.2f}, {found.low:.2f} to {found.high:.2f}"
            print(f"AU {au:<3}{truth:6.2f} of {len(coded):<5} audit: {estimate}")
    print(f"{len(faces):,} faces. Of {len(audits) // seeds} AUs, covered with each seed: {[*covered.values()]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, metavar="LABELS.csv")
    parser.add_argument("--lake", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
