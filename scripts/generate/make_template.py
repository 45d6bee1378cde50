"""Writes the mean, symmetric mesh of a folder of portraits, and each landmark's mirror twin.

Usage: python scripts/generate/make_template.py FOLDER > emotionet_udf/features/template.csv
Every model depends on the template, so a new one needs a new model format version.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from emotionet_udf.faces.detection import read_faces
from emotionet_udf.faces.face import CROP_SIZE


def main(folder: Path) -> None:
    found = (read_faces(path.read_bytes())[1] for path in sorted(folder.glob("*.jpg")))
    mean = np.mean([faces[0].crop.landmarks for faces in found if len(faces) == 1], axis=0)
    mirrored = mean * (-1, 1, 1) + (CROP_SIZE, 0, 0)
    twins = linear_sum_assignment(cdist(mean, mirrored, "sqeuclidean"))[1]
    rows = np.column_stack([(mean + mirrored[twins]) / 2, twins])
    np.savetxt(sys.stdout, rows, fmt="%.2f,%.2f,%.2f,%d", header="x,y,z,twin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
