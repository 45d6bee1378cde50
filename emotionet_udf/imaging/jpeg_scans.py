"""Walks the scans of a JPEG: to skip those that a reduced picture does not show, and to find where the last ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

LEAST_REDUCTION = 4  # at half size, the last pass of a progressive JPEG still shows
START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"

_START_OF_SCAN = b"\xff\xda"
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # in a scan's data, 0xFF is followed by zero or a restart
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FREQUENCIES = 64
_ARBITRARY = bytes(range(170, 0, -7))


@dataclass(frozen=True)
class _Scan:
    start: int  # of its data, after the header
    end: int
    components: bytes
    frequencies: range
    bits: int  # the lowest bit that earlier scans gave, and that this one gives, in four bits each


def without_fine_passes(data: bytes, reduction: int) -> bytes:
    """Empty the scans that only add detail finer than `reduction`, which take most of a progressive JPEG's time.

    Their headers stay, since libjpeg would otherwise spend the time on guessing what is missing. A file that does not
    end properly is kept whole.
    """
    kept: list[bytes] = []
    start = end = 0
    for scan in _scans(data):
        end, is_last_bit = scan.end, scan.bits == 0x10
        if scan.frequencies.start > 0 and (reduction == 8 or is_last_bit):  # at an eighth, a block is just its mean
            kept.append(data[start : scan.start])
            start = scan.end
    return b"".join([*kept, data[start:]]) if data.find(END_OF_IMAGE, end) >= 0 else data


def through_last_scan(data: bytes, components: int) -> bytes | None:
    """Return a JPEG without what follows the scan that completes its picture, or None if it has no such scan."""
    complete: set[tuple[int, int]] = set()
    for scan in _scans(data):
        if not scan.bits & 0x0F:
            complete.update((component, at) for component in scan.components for at in scan.frequencies)
        if len(complete) >= components * _FREQUENCIES:
            return data[: scan.end].rstrip(b"\xff")
    return None


def padded(data: bytes) -> bytes:
    """Return a JPEG that ends within its last scan, with arbitrary data by which that scan could go on."""
    restarts = len(_RESTART.findall(data, data.rfind(_START_OF_SCAN)))
    return data + _ARBITRARY + bytes([0xFF, 0xD0 + restarts % 8]) + _ARBITRARY


def _scans(data: bytes) -> Iterator[_Scan]:
    at = 2
    while (marker := _MARKER.search(data, at)) and marker[0] != END_OF_IMAGE:
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0] == _START_OF_SCAN and at < len(data):
            following = _MARKER.search(data, at)
            first, last, bits = data[at - 3 : at]
            end = following.start() if following else len(data)
            yield _Scan(at, end, data[marker.end() + 3 : at - 3 : 2][:4], range(first, last + 1), bits)
            at = end
