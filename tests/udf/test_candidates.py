from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from emotionet_udf.copies import candidates, hashes
from emotionet_udf.copies.candidates import SLOTS


def columns(vectors, counts, phashes=None):
    """Give each image its count of hashes, the first of the whole picture. One with none has a null."""
    starts = np.cumsum(counts) - counts
    made = hashes.of(vectors.astype(np.float32), np.isin(np.arange(vectors.shape[1]), starts))
    prints = pa.array([part.tobytes() or None for part in np.split(made, starts[1:])], pa.binary())
    return pa.table({"fingerprint": prints, "phash": pa.array(phashes or [None] * len(counts), pa.string())})


def clustered(seed, images):
    chance = np.random.default_rng(seed)
    counts = chance.integers(0, 5, images)
    centres = chance.normal(size=(2, 5, hashes.DIMENSIONS))[:, chance.integers(0, 5, counts.sum())]
    flips = np.packbits(chance.random((images, 64)) < 0.05, axis=1)
    phashes = [row.tobytes().hex() if chance.random() < 0.8 else None for row in flips]
    return columns(
        centres + chance.uniform(0, 0.6, (counts.sum(), 1)) * chance.normal(size=centres.shape), counts, phashes
    )


def buckets(rows):
    parts = [candidates.hashed(rows["fingerprint"], rows["phash"])]
    members, entries = candidates.members(parts), np.concatenate(list(candidates.tables(parts)))
    return SimpleNamespace(members=members, entries=entries, around=lambda _: entries, take=lambda _, at: members[at])


def propose(rows, cuts=(0,)):
    """Return the candidates of the images from the last cut on. Those before it are searched piece by piece."""
    batch, found = buckets(rows[cuts[-1] :]), []
    for start, stop in pairwise([*cuts, None]):
        # As a segment may, the piece reaches beyond the images that count.
        found.append(candidates.search(buckets(rows[start:]), batch.entries, batch.members, stop and stop - start))
        found[-1]["other"] += SLOTS * start
    met, proposals = np.concatenate(found), {}
    for meeting in met[candidates.proposed(met)]:
        proposals.setdefault(cuts[-1] + int(meeting["image"]), []).append(int(meeting["other"]) // SLOTS)
    return proposals


def by_definition(rows):
    met = {}
    for kind, limit in zip(candidates.hashed(rows["fingerprint"], rows["phash"]), candidates._NEAR, strict=True):
        images = kind.members["place"] // SLOTS
        for ours, image, keys in zip(kind.members, images, kind.keys.T, strict=True):
            distances = hashes.distance(kind.members["bits"], ours["bits"][None])
            near = np.flatnonzero((keys == kind.keys.T).any(axis=1) & (distances <= limit) & (images < image))
            close = near[distances[near] <= candidates.CLOSE]
            seen = close[: candidates.ENOUGH] if len(close) >= candidates.ENOUGH else near
            met.setdefault(image, []).extend(sorted((distances[n], images[n]) for n in seen)[:2])
    return {image: list(dict.fromkeys(other for _, other in sorted(some))) for image, some in met.items() if some}


@pytest.mark.parametrize("seed", range(5))
def test_the_search_agrees_with_comparing_all_pairs(seed, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_PAIRS", 500)
    rows = clustered(seed, 300)
    assert len(propose(rows)) > 200
    assert propose(rows) == by_definition(rows)


@pytest.mark.parametrize("seed", range(5))
def test_cutting_the_images_into_files_changes_nothing(seed):
    rows, cuts = clustered(seed, 400), [0, *sorted(np.random.default_rng(seed).integers(1, 350, 3).tolist()), 350]
    assert len(propose(rows, cuts)) > 30
    assert propose(rows, cuts) == {image: others for image, others in propose(rows).items() if image >= 350}


def test_thousands_of_copies_are_not_compared_with_each_other(monkeypatch):
    compared = []
    monkeypatch.setattr(candidates, "distance", lambda *two: compared.append(len(two[0])) or hashes.distance(*two))
    vectors = np.random.default_rng(0).normal(size=(2, 1, hashes.DIMENSIONS)).repeat(5000, axis=1)
    assert propose(columns(vectors, [1] * 5000))[4999] == [0, 1]
    assert sum(compared) <= 5000 * hashes.KEYS * candidates.ENOUGH


def test_a_phash_alone_proposes_whichever_two_bits_differ():
    changed = [f"{1 << one | 1 << other:016x}" for one in range(64) for other in range(one)]
    nothing = np.empty((2, 0, hashes.DIMENSIONS))
    first, later = (buckets(columns(nothing, [0] * len(some), some)) for some in (["0" * 16], changed))
    assert len(candidates.search(first, later.entries, later.members, 1)) == len(changed)


def test_images_without_hashes_have_no_candidates():
    assert propose(columns(np.empty((2, 0, hashes.DIMENSIONS)), [0, 0])) == {}
