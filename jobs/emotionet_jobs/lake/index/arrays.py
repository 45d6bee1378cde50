"""A file of named arrays, of which a reader fetches and verifies only the pages that it needs.

A page is a checksum and then whole items of one array. The file ends with a table of contents in JSON, its length and
its CRC-32.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from emotionet_udf.copies.candidates import Numbers, spread_out

_FEW_PAGES = 5000  # more lie so close that the system reads ahead by itself
_PAGE, _CHECK = 1024, 8
_END = struct.Struct("<II")
# The checksum is a weighted sum of the page's words and its number, which NumPy takes for many pages at once.
_WEIGHTS = np.cumprod(np.full(_PAGE // 8 - 1, 0x9E3779B97F4A7C15, np.uint64))
_PAGES_AT_ONCE, _LOCAL_PAGES = 16384, 512
# Pages that lie this close are read together, on a disk and elsewhere.
_LOCAL_GAP, _REMOTE_GAP = 8, 32
_REMOTE_THREADS = 32


class Corrupt(Exception):
    """The file is not as it was written."""


class ArrayWriter:
    """Writes arrays, one after another."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._pages = file, 0
        self._contents: dict[str, tuple[Any, int, int]] = {}

    def add(self, name: str, pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
        """Write an array that comes in one piece or more. Return the first item of each of its pages."""
        first, firsts, length, rest = self._pages, [], 0, None
        for piece in pieces:
            length += len(piece)
            items = piece if rest is None else np.concatenate([rest, piece])
            whole = len(items) - len(items) % _items_a_page(items.dtype)
            firsts.append(self._write(items[:whole]))
            rest = items[whole:]
        assert rest is not None
        firsts.append(self._write(rest))
        self._contents[name] = dtype_to_descr(rest.dtype), first, length
        return np.concatenate(firsts)

    def finish(self) -> None:
        contents = json.dumps(self._contents).encode()
        self._file.write(contents + _END.pack(len(contents), zlib.crc32(contents)))

    def _write(self, items: NDArray[Any]) -> NDArray[Any]:
        per_page = _items_a_page(items.dtype)
        for start in range(0, len(items), per_page * _PAGES_AT_ONCE):
            data = np.ascontiguousarray(items[start:][: per_page * _PAGES_AT_ONCE]).view(np.uint8)
            size = min(len(data), per_page * items.itemsize)
            pages = np.zeros((-(-len(data) // size), _PAGE), np.uint8)
            pages[:, _CHECK:][:, :size] = np.pad(data, (0, -len(data) % size)).reshape(-1, size)
            words = pages.view("<u8")
            words[:, 0] = _checksums(words, self._pages + np.arange(len(pages)))
            self._file.write(pages.data)
            self._pages += len(pages)
        return items[::per_page].copy()


class ArrayReader:
    """Reads from a storage's open file. Every method raises `Corrupt`."""

    def __init__(self, file: Any, is_local: bool, prefetch: Callable[[list[int], int], None] | None = None) -> None:
        self._file, self._is_local, self._prefetch = file, is_local, prefetch
        # Reused, since fresh memory costs more than reading. A disk's fits the cache.
        self._buffer = np.empty((_LOCAL_PAGES if is_local else _PAGES_AT_ONCE, _PAGE), np.uint8)
        self._held: dict[str, tuple[NDArray[Any], Numbers]] = {}  # the pages read, and each page's row or -1
        start = max(0, file.size() - _PAGE)
        tail = file.read_at(file.size() - start, start).rjust(_END.size, b"\xff")
        length, checksum = _END.unpack(tail[-_END.size :])
        if not length or zlib.crc32(contents := tail[: -_END.size][-length:]) != checksum:
            raise Corrupt
        self._contents: dict[str, tuple[np.dtype[Any], int, int]] = {
            name: (descr_to_dtype(kind), first, count) for name, (kind, first, count) in json.loads(contents).items()
        }

    def whole(self, name: str) -> NDArray[Any]:
        kind, _, length = self._contents[name]
        return self.pages(name, np.arange(-(-length // _items_a_page(kind))))

    def pages(self, name: str, numbers: Numbers) -> NDArray[Any]:
        """Return the items of some of an array's pages, whose numbers rise. Pages between them may be among them."""
        kind, _, length = self._contents[name]
        numbers, per_page = self._bridged(numbers), _items_a_page(kind)
        self._read(name, numbers, items := np.empty((len(numbers), per_page), kind))
        padding = max(0, (numbers[-1] + 1) * per_page - length) if len(numbers) else 0
        return items.ravel()[: items.size - padding]

    def take(self, name: str, numbers: Numbers) -> NDArray[Any]:
        """Return some items of an array. The pages that this reads are kept."""
        kind, _, length = self._contents[name]
        per_page = _items_a_page(kind)
        if name not in self._held:
            count = -(-length // per_page)
            self._held[name] = np.empty((count, per_page), kind), np.full(count, -1)
        (items, rows), (pages, within) = self._held[name], np.divmod(numbers, per_page)
        if len(missing := pages[rows[pages] < 0]):
            fresh, used = self._bridged(np.flatnonzero(np.bincount(missing))), rows.max() + 1
            fresh = fresh[rows[fresh] < 0]
            self._read(name, fresh, items[used:])
            rows[fresh] = used + np.arange(len(fresh))
        return items.ravel().take(rows[pages] * per_page + within)

    def _bridged(self, numbers: Numbers) -> Numbers:
        """Add the pages that it costs less to read than to skip."""
        steps = np.diff(numbers, append=numbers[-1:] + 1)
        return spread_out(numbers, np.where(steps > (_LOCAL_GAP if self._is_local else _REMOTE_GAP), 1, steps))

    def _read(self, name: str, numbers: Numbers, into: NDArray[Any]) -> None:
        """Fill the first rows of (pages, items a page) items."""
        payloads, numbers = into.view(np.uint8), self._contents[name][1] + numbers
        if self._prefetch and len(numbers) <= _FEW_PAGES:
            self._prefetch((_PAGE * numbers).tolist(), _PAGE)
        for done in range(0, len(numbers), len(self._buffer)):
            some = numbers[done : done + len(self._buffer)]
            starts = np.flatnonzero(np.diff(some, prepend=-2) > 1)
            runs = (
                (_PAGE * starts).tolist(),
                (_PAGE * np.r_[starts[1:], len(some)]).tolist(),
                (_PAGE * some[starts]).tolist(),
            )
            self._fetch(*runs)
            words = self._buffer[: len(some)].view("<u8")
            if (words[:, 0] != _checksums(words, some)).any():
                raise Corrupt
            payloads[done:][: len(some)] = self._buffer[: len(some), _CHECK:][:, : payloads.shape[1]]

    def _fetch(self, starts: list[int], stops: list[int], offsets: list[int]) -> None:
        """Fill these spans of the buffer from these places in the file. What the file lacks fails its checksum."""
        buffer = self._buffer.ravel().data

        def copy(start: int, stop: int, offset: int) -> None:
            buffer[start:stop] = self._file.read_at(stop - start, offset).ljust(stop - start)

        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            list(map(copy, starts, stops, offsets) if self._is_local else pool.map(copy, starts, stops, offsets))


def _items_a_page(kind: np.dtype[Any]) -> int:
    return (_PAGE - _CHECK) // kind.itemsize


def _checksums(words: NDArray[np.uint64], numbers: Numbers) -> NDArray[np.uint64]:
    return np.asarray(np.einsum("ij,j", words[:, 1:], _WEIGHTS) + (numbers + 1).astype(np.uint64))
