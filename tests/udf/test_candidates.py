from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from emotionet_udf.copies import candidates, hashes
from emotionet_udf.copies.candidates import Fingerprints, propose, relevant


def column(vectors, counts):
    """Give each image its count of face hashes. One with none has a null, as an image without faces does."""
    made = hashes.of(vectors.astype(np.float32), np.zeros(vectors.shape[1], bool))
    return pa.chunked_array([[part.tobytes() or None for part in np.split(made, np.cumsum(counts)[:-1])]], pa.binary())


def clustered(seed, images):
    chance = np.random.default_rng(seed)
    counts = chance.integers(0, 4, images)
    centres = chance.normal(size=(2, 5, hashes.DIMENSIONS))[:, chance.integers(0, 5, counts.sum())]
    return column(centres + chance.uniform(0, 0.6, (counts.sum(), 1)) * chance.normal(size=centres.shape), counts)


def by_definition(images):
    proposals = {}
    for ours, image in zip(images.hashes, images.owners, strict=True):
        earlier = images.hashes[: images.starts[image]]
        distances = hashes.distance(earlier["bits"], ours["bits"][None])
        met = set()
        for table, key in enumerate(ours["keys"]):
            near = np.flatnonzero((earlier["keys"][:, table] == key) & (distances <= candidates._NEAR_FACE))
            met |= {(distances[member], images.owners[member]) for member in near[: candidates.ENOUGH]}
        proposals.setdefault(image, []).extend(sorted(met)[:2])
    return {image: list(dict.fromkeys(other for _, other in sorted(met))) for image, met in proposals.items() if met}


@pytest.mark.parametrize("seed", range(5))
def test_the_search_agrees_with_comparing_all_pairs(seed, monkeypatch):
    monkeypatch.setattr(candidates, "ENOUGH", 3)
    images = Fingerprints.of(clustered(seed, 200))
    assert len(propose(images)) > 100
    assert propose(images) == by_definition(images)


@pytest.mark.parametrize("seed", range(5))
def test_cutting_the_images_into_files_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(candidates, "ENOUGH", 3)
    prints, cuts = clustered(seed, 400), [0, *sorted(np.random.default_rng(seed).integers(0, 380, 3).tolist()), 380]
    batch = Fingerprints.of(prints[380:])
    met = [a + row for a, b in pairwise(cuts) for row in relevant(Fingerprints.of(prints[a:b]), batch).tolist()]
    rows = [*met, *range(380, 400)]
    found = propose(Fingerprints.of(prints.take(rows)), first=len(met))
    assert found
    assert len(met) < 250
    assert {rows[image]: [rows[other] for other in others] for image, others in found.items()} == {
        image: others for image, others in propose(Fingerprints.of(prints)).items() if image >= 380
    }


def test_thousands_of_copies_are_not_compared_with_each_other(monkeypatch):
    compared = []

    def counting(ours, theirs):
        compared.append(len(ours))
        return hashes.distance(ours, theirs)

    monkeypatch.setattr(candidates, "distance", counting)
    vectors = np.random.default_rng(0).normal(size=(2, 1, hashes.DIMENSIONS)).repeat(5000, axis=1)
    assert propose(Fingerprints.of(column(vectors, [1] * 5000)))[4999] == [0, 1]
    assert sum(compared) <= 5000 * hashes.KEYS * candidates.ENOUGH


@pytest.mark.parametrize("prints", [[], [None, None]])
def test_images_without_faces_have_no_candidates(prints):
    assert propose(Fingerprints.of(pa.chunked_array([prints], pa.binary()))) == {}
