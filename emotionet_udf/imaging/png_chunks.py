"""Takes the notes and the colour profile out of a PNG. Pillow refuses a whole file if one is large or damaged."""

import struct

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_NEEDED = {b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND"}
_HEAD, _CHECKSUM_BYTES = struct.Struct(">I4s"), 4


def without_metadata(data: bytes) -> bytes:
    """Return a PNG with only the chunks that make its picture and turn it upright."""
    kept, at, kind = bytearray(SIGNATURE), len(SIGNATURE), b""
    while at + _HEAD.size <= len(data) and kind != b"IEND":
        length, kind = _HEAD.unpack_from(data, at)
        start, at = at, at + _HEAD.size + length + _CHECKSUM_BYTES
        if kind in _NEEDED:
            kept += data[start:at]
    return bytes(kept)
