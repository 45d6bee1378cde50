"""Skips the passes of a progressive JPEG that a reduced picture does not show. They take most of its time."""

import re

LEAST_REDUCTION = 4  # at half size, the last pass still shows

_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # in a scan's data, 0xFF is followed by zero or a restart


def without_fine_passes(data: bytes, reduction: int) -> bytes:
    """Empty the scans that only add detail finer than `reduction`. A file that does not end properly is kept whole.

    Their headers stay, since libjpeg would otherwise spend the time on guessing what is missing.
    """
    kept: list[bytes] = []
    start, at = 0, 2
    while marker := _MARKER.search(data, at):
        at = marker.end()
        if data[at - 1] == _END_OF_IMAGE:
            return b"".join([*kept, data[start:]])
        is_scan = data[at - 1] == _START_OF_SCAN
        at += int.from_bytes(data[at : at + 2])
        if is_scan and at < len(data) and (following := _MARKER.search(data, at)):
            first_frequency, _, bits = data[at - 3 : at]
            is_last_bit = bits == 0x10
            if first_frequency > 0 and (reduction == 8 or is_last_bit):  # at an eighth, a block is just its mean
                kept.append(data[start:at])
                start = following.start()
            at = following.start()
    return data
