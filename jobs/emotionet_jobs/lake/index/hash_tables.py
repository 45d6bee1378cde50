"""The index of fingerprints: the buckets of the images that have faces, and all that a comparison needs of each.

| array | holds |
|---|---|
| `entries`, `members` | as in `candidates`. One more table leads from an image's id to its number |
| `fences` | the first entry of each page |
| `image_id`, `duplicate_of` | of each image |
| `starts` | where each image's `pointers` begin: to its thumbnail, and then to each face's crop |
| `packs` | the names that the pointers number |
| `counts` | the images of each commit |
"""

import itertools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import segments
from emotionet_jobs.lake.index.arrays import ArrayReader, ArrayWriter, Corrupt
from emotionet_jobs.lake.index.segments import Index, Segment
from emotionet_schemas.tables import POINTER
from emotionet_udf.copies import candidates
from emotionet_udf.copies.candidates import MEMBER_BITS, Entries, Numbers, spans, spread_out

Result = TypeVar("Result")

DESCRIBED = pa.schema(
    [("image_id", pa.string()), ("duplicate_of", pa.string()), ("pointers", pa.list_(pa.struct(POINTER)))]
)
_POINTER = np.dtype([("pack", "<u4"), ("pack_offset", "<i8"), ("pack_length", "<u4")])
_MOST_IMAGES = 750_000  # a segment of so many is written in about 400 MB of memory


def with_faces(lake: Lake, number: int, columns: list[str]) -> pa.Table:
    """Return the rows of a batch's images that can be compared. Their order is the images' numbers."""
    rows = lake.read(lake.file("images", number), list(dict.fromkeys([*columns, "pack"])))
    return rows.filter(rows["pack"].is_valid())


class HashTables(ABC):
    """The images of some commits, numbered from 0."""

    @abstractmethod
    def take(self, name: str, numbers: Numbers) -> NDArray[Any]: ...

    @abstractmethod
    def around(self, entries: Entries) -> Entries: ...

    @abstractmethod
    def count(self, commits: int) -> int:
        """Return how many images the first so many commits have."""

    def describe(self, images: Numbers) -> pa.Table:
        """Return these images' rows of `DESCRIBED`."""
        starts = self.take("starts", images).astype(np.int64)
        lengths = self.take("starts", images + 1) - starts
        pointers = self.take("pointers", spread_out(starts, lengths))
        packs = _strings(self.take("packs", pointers["pack"].astype(np.int64)))
        numbers = (pointers[name].astype(np.int64) for name in POINTER.names[1:])
        listed = pa.StructArray.from_arrays([packs, *numbers], fields=list(POINTER))
        ids, kept = (_strings(self.take(name, images)) for name in ("image_id", "duplicate_of"))
        columns = (
            ids,
            pc.if_else(pc.equal(kept, ""), None, kept),
            pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], listed),
        )
        return pa.table(list(columns), DESCRIBED)

    def find(self, ids: pa.Array) -> pa.Table:
        """Describe those of these images that are here."""
        asking = _by_id(_texts(ids))
        stored = self.around(asking)
        found = self.describe(np.unique(stored[spread_out(*spans(stored, asking))] & MEMBER_BITS).astype(np.int64))
        return found.filter(pc.is_in(found["image_id"], ids))


class InMemory(HashTables):
    """Made from the commits themselves. Those from `undecided` on count as having no duplicates yet."""

    def __init__(self, lake: Lake, numbers: range, undecided: int | None = None) -> None:
        self._hashed: list[list[candidates.Hashed]] = []
        parts: dict[str, list[NDArray[Any]]] = {"image_id": [], "duplicate_of": [], "sizes": [], "pointers": []}
        packs: dict[str, int] = {}
        for number in numbers:
            rows = with_faces(lake, number, ["image_id", "fingerprint", "phash", "faces", *POINTER.names])
            self._hashed.append(candidates.hashed(rows["fingerprint"], rows["phash"], sum(map(len, parts["sizes"]))))
            kept = pa.nulls(len(rows), pa.string())
            if undecided is None or number < undecided:
                copies = lake.read(lake.file("duplicates", number))
                kept = copies["duplicate_of"].take(pc.index_in(rows["image_id"], copies["image_id"]))
            made = _texts(rows["image_id"]), _texts(kept), *_pointers(rows, packs)
            for part, array in zip(parts.values(), made, strict=True):
                part.append(array)
        counts = np.array([len(sizes) for sizes in parts["sizes"]])
        starts = np.r_[0, np.concatenate(parts.pop("sizes")).cumsum()].astype(np.uint32)
        self.arrays = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        self.arrays |= {"counts": counts, "starts": starts, "packs": _texts(pa.array(packs, pa.string()))}
        self.arrays["members"] = candidates.members(self._hashed)

    def tables(self) -> Iterator[Entries]:
        yield from candidates.tables(self._hashed)
        yield _by_id(self.arrays["image_id"])

    @cached_property
    def entries(self) -> Entries:
        return np.concatenate(list(self.tables()))

    @property
    def asking(self) -> Entries:
        """The entries of the hashes."""
        return self.entries[: len(self.entries) - len(self.arrays["image_id"])]

    def take(self, name: str, numbers: Numbers) -> NDArray[Any]:
        return self.arrays[name].take(numbers)

    def around(self, entries: Entries) -> Entries:
        return self.entries

    def count(self, commits: int) -> int:
        return int(self.arrays["counts"][:commits].sum())


class _Stored(HashTables):
    def __init__(self, reader: ArrayReader) -> None:
        self._reader, self._fences = reader, reader.whole("fences")

    def take(self, name: str, numbers: Numbers) -> NDArray[Any]:
        return self._reader.take(name, numbers)

    def around(self, entries: Entries) -> Entries:
        starts, lengths = spans(self._fences, entries)
        # A bucket can begin on the page before the first fence that it holds.
        bounds = np.bincount(np.maximum(starts - 1, 0), minlength=len(self._fences) + 1)
        bounds -= np.bincount(starts + lengths, minlength=len(bounds))
        return self._reader.pages("entries", np.flatnonzero(bounds.cumsum()))

    def count(self, commits: int) -> int:
        return int(self._reader.whole("counts")[:commits].sum())


def ask(lake: Lake, segment: Segment, stop: int, question: Callable[[HashTables, int], Result]) -> list[Result]:
    """Put a question to a segment's tables, with their first commit, or else to each of its commits before `stop`."""
    if segment.name:
        try:
            with lake.storage.open(segment.name) as file:
                reader = ArrayReader(file, lake.storage.is_local, partial(lake.storage.prefetch, segment.name))
                return [question(_Stored(reader), segment.numbers.start)]
        except (OSError, Corrupt):
            segments.discard(lake, segment)
    numbers = itertools.takewhile(lambda number: number < stop, segment.numbers)
    return [question(InMemory(lake, range(number, number + 1)), number) for number in numbers]


def _write(lake: Lake, numbers: range, file: BinaryIO) -> None:
    made, writer = InMemory(lake, numbers), ArrayWriter(file)
    for name, array in (made.arrays | {"fences": writer.add("entries", made.tables())}).items():
        writer.add(name, [array])
    writer.finish()


INDEX = Index("fingerprints", "duplicates", _write, _MOST_IMAGES, seconds_a_row=5e-6, sized_by="images")


def _pointers(rows: pa.Table, packs: dict[str, int]) -> tuple[Numbers, NDArray[np.void]]:
    """Return how many pointers each image has, and all of them. New names are numbered in `packs`."""
    sizes, faces = 1 + pc.list_value_length(rows["faces"]).to_numpy(), pc.list_flatten(rows["faces"])
    pointers, is_face = np.empty(sizes.sum(), _POINTER), np.ones(sizes.sum(), bool)
    is_face[sizes.cumsum() - sizes] = False
    for which, table in ((~is_face, rows), (is_face, pa.Table.from_struct_array(faces.combine_chunks()))):
        names = table["pack"].combine_chunks().dictionary_encode()
        numbers = np.array([packs.setdefault(name, len(packs)) for name in names.dictionary.to_pylist()], np.uint32)
        pointers["pack"][which] = numbers[names.indices.to_numpy()]
        for name in POINTER.names[1:]:
            pointers[name][which] = table[name].to_numpy()
    return sizes, pointers


def _by_id(ids: NDArray[np.bytes_]) -> Entries:
    return candidates.entries(candidates.TABLES, np.fromiter(map(zlib.crc32, ids.tolist()), np.uint32, len(ids)))


def _texts(strings: pa.Array | pa.ChunkedArray) -> NDArray[np.bytes_]:
    return np.asarray(strings.fill_null("").cast(pa.binary()).to_numpy(zero_copy_only=False).astype(np.bytes_))


def _strings(texts: NDArray[np.bytes_]) -> pa.Array:
    return pa.array(texts, pa.binary()).cast(pa.string())
