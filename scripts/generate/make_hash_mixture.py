"""Fit tests/support/hash-mixture.npz: python scripts/generate/make_hash_mixture.py DATA/faces/labels.csv"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

from emotionet_udf.copies import fingerprint, hashes
from emotionet_udf.faces.detection import read_faces
from emotionet_udf.imaging.picture import Floats
from support.made_up_hashes import MIXTURE

CLUSTERS = 64


def vectors(labels: Path) -> Iterator[Floats]:
    """Yield the (2 halves, 2 views, 24) vectors of each photo and its largest face."""
    with labels.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["database"] in ("everyday", "web", "covered")]
    for row in rows:
        picture, faces = read_faces((labels.parent / row["image"]).read_bytes())
        if faces:
            yield fingerprint.vectors(picture, faces)[:, :2]


def fit(found: Floats) -> None:
    found = found / np.linalg.norm(found, axis=-1, keepdims=True)
    mixtures = [
        GaussianMixture(CLUSTERS, covariance_type="diag", random_state=0).fit(found[:, :, view].reshape(len(found), -1))
        for view in (1, 0)  # faces, then whole pictures
    ]
    shape = 2, CLUSTERS, 2, hashes.DIMENSIONS
    np.savez_compressed(
        MIXTURE,
        weights=[mixture.weights_ for mixture in mixtures],
        means=np.array([mixture.means_ for mixture in mixtures], np.float16).reshape(shape),
        spreads=np.sqrt([mixture.covariances_ for mixture in mixtures]).astype(np.float16).reshape(shape),
    )


if __name__ == "__main__":
    fit(np.array(list(vectors(Path(sys.argv[1])))))
