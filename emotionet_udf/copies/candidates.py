"""Proposes the earlier images that each image may be a copy of, from their hashes alone.

Hashes that share a key are a bucket. Of all the near hashes in its buckets, a hash proposes the nearest few. It stops
looking after the first `ENOUGH` close ones, so thousands of copies cost no more each than a few. A shortlist of
shortlists is the shortlist of all, so the result does not depend on how the images are cut into files or tasks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emotionet_udf.copies.hashes import HASH, KEYS, distance, is_whole

Numbers = NDArray[np.int64]
Records = NDArray[np.void]
# From the highest bits down: a table, a key, and the number of a member. So a sorted bucket is in the images' order.
Entries = NDArray[np.uint64]

# A hash's `place` is `SLOTS` times the number of its image, plus its own number in that image's fingerprint.
MEMBER, SLOTS = np.dtype([("bits", "<u8", 2), ("place", "<u4")]), 4
# `hash` is the number of a member among those that ask, `image` its image, and `other` the place that it has met.
MEETING = np.dtype([("hash", "<i4"), ("image", "<i4"), ("other", "<i8"), ("distance", "u1")])
_KEY_SHIFT, _TABLE_SHIFT = 26, 58
MEMBER_BITS = np.uint64((1 << _KEY_SHIFT) - 1)

# The 64 bits of a pHash are dealt into thirds, in three ways. Hashes that differ by two bits always share a third.
_BANDS = np.array(
    [sum(1 << bit for bit in range(64) if bit * step % 67 % 3 == third) for step in (1, 14, 29) for third in range(3)],
    np.uint64,
)
_MIXER = np.uint64(0x9E3779B97F4A7C15)

# For faces, whole pictures and pHashes: how many tables each has, and within how many bits two are near.
# The copies of a whole picture differ little, so some of its keys will do.
_TABLES, _NEAR = (KEYS, 12, len(_BANDS)), (24, 24, 8)
TABLES = sum(_TABLES)
_NEAR_BY_TABLE = np.repeat(_NEAR, _TABLES).astype(np.uint8)
CLOSE, ENOUGH = 6, 8
_BEST = 2
_LEAST_AT_ONCE, _MOST_PIECES, _MOST_PAIRS = 4000, 32, 1 << 20


@dataclass(frozen=True)
class Hashed:
    """The hashes of one kind that some images have."""

    members: Records
    keys: NDArray[np.uint32]  # (tables, members)


class Buckets(Protocol):
    def around(self, entries: Entries) -> Entries:
        """Return, sorted, at least all the entries that share a table and key with one of these sorted ones."""

    def take(self, name: str, numbers: Numbers) -> Records:
        """Return some items of an array, such as `members`."""


def hashed(fingerprints: pa.ChunkedArray, phashes: pa.ChunkedArray, first: int = 0) -> list[Hashed]:
    """Return each kind of hash of the images that are numbered from `first`. Either column may have nulls."""
    values = pc.fill_null(fingerprints, b"").combine_chunks()
    _, offsets, data = values.buffers()
    starts = np.frombuffer(offsets, np.int32)[values.offset :][: len(values) + 1] // HASH.itemsize
    hashes = np.frombuffer(data, HASH, starts[-1])[starts[0] :]
    places, whole = spread_out(SLOTS * np.arange(len(values)), np.diff(starts)), is_whole(hashes)
    words = np.frombuffer(bytes.fromhex("".join(phashes.drop_null().to_pylist())), ">u8").astype(np.uint64)
    bands = (words & _BANDS[:, None]) * _MIXER >> 32
    kinds = [
        (hashes["bits"][~whole], places[~whole], hashes["keys"][~whole].T),
        (hashes["bits"][whole], places[whole], hashes["keys"][whole, : _TABLES[1]].T),
        (np.c_[words, 0 * words], SLOTS * np.flatnonzero(phashes.is_valid()), bands),
    ]
    return [
        Hashed(np.rec.fromarrays([bits, SLOTS * first + owners], MEMBER), np.ascontiguousarray(keys, np.uint32))
        for bits, owners, keys in kinds
    ]


def members(parts: Sequence[list[Hashed]]) -> Records:
    """Return the hashes of successive runs of images, kind by kind."""
    return np.concatenate([part.members for kind in zip(*parts, strict=True) for part in kind])


def tables(parts: Sequence[list[Hashed]]) -> Iterator[Entries]:
    """Yield the entries that lead to those `members`, in order, a table at a time."""
    table = first = 0
    for kind in zip(*parts, strict=True):
        for keys in zip(*(part.keys for part in kind), strict=True):
            yield entries(table, np.concatenate(keys), first)
            table += 1
        first += sum(len(part.members) for part in kind)


def entries(table: int, keys: NDArray[np.uint32], first: int = 0) -> Entries:
    """Return one table's sorted entries, for the members that are numbered from `first`."""
    start = (table << _TABLE_SHIFT) + first
    made = keys.astype(np.uint64) << np.uint64(_KEY_SHIFT) | np.arange(start, start + len(keys), dtype=np.uint64)
    made.sort()
    return made


def spans(stored: Entries, asking: Entries) -> tuple[Numbers, Numbers]:
    """Return where the bucket of each asking entry starts among the stored ones, and its length."""
    starts = np.searchsorted(stored, asking & ~MEMBER_BITS)
    return starts, np.searchsorted(stored, asking | MEMBER_BITS, "right") - starts


def spread_out(starts: Numbers, lengths: Numbers) -> Numbers:
    """Return the numbers of several ranges, end to end."""
    return np.asarray(np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum()))


def search(buckets: Buckets, asking: Entries, askers: Records, before: int | None = None) -> Records:
    """Return the shortlist of some hashes among the stored images that are numbered below `before`.

    Without `before`, the hashes are the stored ones themselves, and each image meets those before it.
    """
    found, size = [np.empty(0, MEETING)], max(_LEAST_AT_ONCE, len(asking) // _MOST_PIECES)
    for piece in np.split(asking, range(size, len(asking), size)):
        found += _walk(buckets, piece, askers, before)
        if sum(map(len, found[1:])) > max(_MOST_PAIRS, len(found[0])):
            found = [_shortlist(found)]
    return _shortlist(found)


def _walk(buckets: Buckets, asking: Entries, askers: Records, before: int | None) -> Iterator[Records]:
    """Yield the near hashes in each entry's bucket, in ever longer strides, until enough have been close."""
    stored = buckets.around(asking)
    place, left = spans(stored, asking)
    if before is None:
        left = np.searchsorted(stored, asking) - place
    close, stride = np.zeros(len(asking), np.int64), ENOUGH
    while (going := (left > 0) & (close < ENOUGH)).any():
        asking, place, left, close = asking[going], place[going], left[going], close[going]
        steps = np.minimum(left, stride := min(stride, max(ENOUGH, _MOST_PAIRS // len(asking))))
        walker, numbers = np.repeat(np.arange(len(asking)), steps), (asking & MEMBER_BITS).astype(np.int64)
        ours = askers.take(numbers)
        theirs = buckets.take("members", (stored[spread_out(place, steps)] & MEMBER_BITS).astype(np.int64))
        distances = distance(np.repeat(ours["bits"], steps, axis=0), theirs["bits"])
        near = np.flatnonzero(distances <= np.repeat(_NEAR_BY_TABLE[asking >> _TABLE_SHIFT], steps))
        images = ours["place"] // SLOTS
        near = near[theirs["place"][near] // SLOTS < (images[walker[near]] if before is None else before)]
        walker, distances = walker[near], distances[near]
        yield np.rec.fromarrays([numbers[walker], images[walker], theirs["place"][near], distances], MEETING)
        close += np.bincount(walker[distances <= CLOSE], minlength=len(asking))
        place, left, stride = place + steps, left - steps, 2 * stride


def shortlisted(meetings: Records) -> Numbers:
    """Pick the meetings that can still matter: each hash's first `ENOUGH` close ones, or else its nearest few."""
    picked = np.lexsort((meetings["other"], np.maximum(meetings["distance"], CLOSE), meetings["hash"]))
    picked = picked[
        (np.diff(meetings["hash"][picked], prepend=-1) | np.diff(meetings["other"][picked], prepend=-1)) != 0
    ]
    limits = np.where(meetings["distance"][picked] <= CLOSE, ENOUGH, _BEST)
    return np.asarray(picked[ranks(meetings["hash"][picked]) < limits])


def proposed(meetings: Records) -> Numbers:
    """Pick the nearest few meetings of each hash. They come image by image, nearest first, and no pair comes twice."""
    picked = shortlisted(meetings)
    picked = picked[np.lexsort([meetings[name][picked] for name in ("other", "distance", "hash")])]
    picked = picked[ranks(meetings["hash"][picked]) < _BEST]
    picked = picked[np.lexsort([meetings[name][picked] for name in ("other", "distance", "image")])]
    pairs = np.c_[meetings["image"][picked], meetings["other"][picked] // SLOTS]
    return picked[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def _shortlist(found: list[Records]) -> Records:
    meetings = np.concatenate(found)
    return meetings.take(shortlisted(meetings))


def ranks(groups: NDArray[np.integer]) -> Numbers:
    """Return each item's place in its run of a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
