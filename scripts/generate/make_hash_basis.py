"""Fit emotionet_udf/copies/hash-basis.npz: python scripts/generate/make_hash_basis.py DATA/faces/labels.csv

A new basis changes every hash, so it needs a new lake format.
"""

import csv
import random
import sys
from pathlib import Path

import numpy as np
import scipy.linalg
from PIL import Image

from emotionet_udf.copies import hashes
from emotionet_udf.copies.fingerprint import face_view
from emotionet_udf.faces.detection import read_faces
from emotionet_udf.imaging.picture import Floats
from support import copies

RIDGE = 0.3
KINDS = [kind for kind in copies.KINDS if kind is not copies.close_up]  # see `spectra` for close-ups


def spectrum(data: bytes) -> Floats | None:
    picture, faces = read_faces(data)
    return hashes.spectrum(face_view(picture, faces[0])) if len(faces) == 1 else None


def spectra(paths: list[Path]) -> tuple[Floats, Floats]:
    """Return the spectra of faces, and by how much a copy of each differs."""
    chance, originals, changes = random.Random(0), [], []
    for path in paths:
        image, kind = Image.open(path).convert("RGB"), chance.choice(KINDS)
        if chance.random() < 0.5:  # a close-up, whose copies lose or cover a part of the face
            image = image.crop([round(side * share) for share in (0.2, 0.8) for side in image.size])
        original, copy = spectrum(copies.jpeg(image, 95)), spectrum(kind(image, chance))
        if original is not None and copy is not None:
            originals.append(original)
            changes.append(copy * [[1], [-1 if kind is copies.mirrored else 1]] - original)
    return np.array(originals), np.array(changes)


def projection(originals: Floats, changes: Floats) -> Floats:
    """Return the directions with the most variance between faces for their variance between copies, whitened."""
    sizes = np.linalg.norm(changes, axis=1, keepdims=True)
    changes = changes / np.maximum(1, sizes / np.median(sizes))  # a few misplaced meshes must not decide
    within = changes.T @ changes / len(changes)
    within += RIDGE * within.diagonal().mean() * np.eye(len(within))
    ratios, directions = scipy.linalg.eigh(np.cov(originals.T), within)
    return directions[:, -hashes.DIMENSIONS :] / np.sqrt(ratios[-hashes.DIMENSIONS :])


def directions() -> Floats:
    """Return (2, dimensions, n) unit vectors, in orthogonal sets."""
    size, count = hashes.DIMENSIONS, (1 + 2 * hashes.KEYS) * hashes.DIRECTIONS
    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(2, count // size + 1, size, size))).Q
    return rotations.reshape(2, -1, size)[:, :count].transpose(0, 2, 1)


def main(labels: Path) -> None:
    with labels.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train" and row["database"] != "studio"]
    originals, changes = spectra([labels.parent / row["image"] for row in rows])
    np.savez_compressed(
        str(hashes.BASIS),
        mean_face=(originals.mean(axis=0) * [[1], [0]]).astype(np.float16),
        projection=np.array([projection(originals[:, part], changes[:, part]) for part in (0, 1)], np.float16),
        directions=(127 * directions()).round().astype(np.int8),
    )
    print(f"Fitted on {len(originals)} faces")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
