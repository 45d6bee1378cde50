"""Proposes the earlier images that each image may be a copy of, from their fingerprints alone.

Hashes that share a key are a bucket. A hash walks each of its buckets from the earliest member on, and stops when it
has met `ENOUGH` near ones, so thousands of copies cost no more each than a few. What it meets depends only on the
order of the images, never on how they are cut into files or tasks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emotionet_udf.copies.hashes import HASH, KEYS, Hashes, distance, is_whole

ENOUGH = 32
# Bits of 128. Different photos from one studio are alike as wholes, so that limit is the tighter.
_NEAR_WHOLE, _NEAR_FACE = 16, 24
_BEST = 2  # the candidates that one hash proposes
_LOW = (1 << 32) - 1
_NOBODY = np.iinfo(np.int64).max

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Fingerprints:
    """The hashes of some images, end to end."""

    hashes: Hashes
    starts: Numbers  # image i has hashes starts[i] to starts[i + 1]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Fingerprints":
        """Take the `fingerprint` column. An image without faces has no hashes."""
        values = pc.fill_null(column, b"").combine_chunks()
        _, offsets, data = values.buffers()
        starts = np.frombuffer(offsets, np.int32)[values.offset :][: len(values) + 1].astype(np.int64) // HASH.itemsize
        return cls(np.frombuffer(data, HASH, starts[-1])[starts[0] :], starts - starts[0])

    @property
    def owners(self) -> Numbers:
        """The image of each hash."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def relevant(earlier: Fingerprints, batch: Fingerprints) -> Numbers:
    """Return the earlier images that a batch meets. `propose` gives the same for the batch without the others."""
    met = np.zeros(len(earlier.hashes), bool)
    for _, members, _ in _meetings(batch.hashes, earlier.hashes, len(met)):
        met[members] = True
    return np.unique(earlier.owners[met])


def propose(images: Fingerprints, first: int = 0) -> dict[int, list[int]]:
    """For each image from `first` on that has any, return its candidates among those before it, nearest first."""
    start, owners = images.starts[first], images.owners
    queries, askers = images.hashes[start:], owners[start:]
    best = np.full((_BEST, len(queries)), _NOBODY)  # distance and then image, in one number that sorts as they do
    for asking, members, distances in _meetings(queries, images.hashes, start):
        others = owners[members]
        score = np.where(others == askers[asking], _NOBODY, distances.astype(np.int64) << 32 | others)
        for rank in best:
            held = rank[asking]
            rank[asking] = np.minimum(held, score)
            score = np.where(held == score, _NOBODY, np.maximum(held, score))
    ranks, asking = np.nonzero(best != _NOBODY)
    scores, askers = best[ranks, asking], askers[asking]
    order = np.lexsort((scores, askers))
    proposals: dict[int, list[int]] = {}
    for image, candidate in zip(askers[order].tolist(), (scores[order] & _LOW).tolist(), strict=True):
        if candidate not in proposals.setdefault(image, []):
            proposals[image].append(candidate)
    return proposals


def _meetings(queries: Hashes, members: Hashes, first: int) -> Iterator[tuple[Numbers, Numbers, NDArray[np.uint8]]]:
    """Yield queries, the near member that each has just met, and their distances.

    The queries are the members from `first` on, or else follow the last. Each meets only those before it.
    """
    limits = np.where(is_whole(queries), _NEAR_WHOLE, _NEAR_FACE).astype(np.uint8)
    our_bits, their_bits = np.ascontiguousarray(queries["bits"]), np.ascontiguousarray(members["bits"])
    their_keys = _by_table(members)
    our_keys = their_keys[:, first:] if first < len(members) else _by_table(queries)
    for ours, theirs in zip(our_keys, their_keys, strict=True):
        asking, bucketed, place, end = _buckets(ours, theirs, first)
        met = np.zeros(len(asking), np.uint8)
        while len(asking):  # every query takes one step
            member = bucketed[place]
            distances = distance(our_bits.take(asking, axis=0), their_bits.take(member, axis=0))
            near = distances <= limits[asking]
            yield asking[near], member[near], distances[near]
            met += near
            place += 1
            going = (place < end) & (met < ENOUGH)
            if not going.all():
                asking, place, end, met = asking[going], place[going], end[going], met[going]


def _by_table(hashes: Hashes) -> NDArray[np.uint32]:
    keys, block = np.empty((KEYS, len(hashes)), np.uint32), 2048  # transposed in pieces that fit the cache
    for start in range(0, len(hashes), block):
        keys[:, start : start + block] = hashes["keys"][start : start + block].T
    return keys


def _buckets(ours: NDArray[np.uint32], theirs: NDArray[np.uint32], first: int) -> tuple[Numbers, ...]:
    """Return the queries that have a bucket, the members bucket by bucket, and the span of each query's among those."""
    # Most of a lake shares no key with a batch, and is sieved out before anything is sorted.
    sieve = np.zeros(1 << min(22, len(ours).bit_length() + 7), bool)
    sieve[ours & len(sieve) - 1] = True
    members = np.flatnonzero(sieve.take(theirs & len(sieve) - 1))
    bucketed = np.sort(theirs[members].astype(np.int64) << 32 | members)
    queries = np.sort(ours.astype(np.int64) << 32 | np.arange(len(ours)))
    place, end = np.searchsorted(bucketed, queries & ~_LOW), np.searchsorted(bucketed, queries + first)
    some = np.flatnonzero(place < end)
    return queries[some] & _LOW, bucketed & _LOW, place[some], end[some]
