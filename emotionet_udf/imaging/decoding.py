"""The one decoder: bytes to upright 8-bit RGB."""

import io
import math
import struct
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, UnidentifiedImageError

from emotionet_schemas.statuses import Status
from emotionet_udf.imaging import jpeg_scans, png_chunks
from emotionet_udf.imaging.picture import Picture, Pixels

T = TypeVar("T")

MAX_BYTES = 256 << 20
MAX_PIXELS = 100_000_000
MAX_JPEG_PIXELS = 256_000_000  # a JPEG is decoded at reduced size, so a 200-megapixel phone photo is cheap
MAX_SIDE = 65_535
SNIFF_BYTES = 256
FIRST_LOOK = 640  # the least long side at which a JPEG is first decoded

# Pillow's other formats are not photos, and EPS would run Ghostscript on the web's bytes.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000")
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    TypeError,
    AssertionError,
    struct.error,
)
_OPAQUE = 0xFF00_0000  # the least RGBA pixel that hides what is behind it
_TO_UPRIGHT: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadImage(Exception):
    """Bytes that give no picture. `status` is the word for it in `outcomes`."""

    status = Status.UNDECODABLE


class _Damaged(BadImage):
    """Pillow could not read the file."""


class TooLarge(BadImage):
    status = Status.TOO_LARGE


def read_file(path: Path) -> bytes:
    """Return a file's bytes, or of one that is too large, enough for `decode` to refuse it. Raises `OSError`."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)  # a pipe has no size


def sniff(head: bytes, size: int) -> None:
    """Raise `BadImage` unless a file's first bytes and size could be an image's. No native code runs."""
    if not size:
        raise BadImage("the file is empty")
    _register_formats()
    tests = (Image.OPEN[name][1] for name in _FORMATS)
    if len(head) < 16 or not any(accepts and accepts(head[:16]) for accepts in tests):
        markup = head.lstrip()[:1] == b"<"
        raise BadImage("HTML or SVG, not a photo" if markup else "not in a known image format")
    if size > MAX_BYTES:
        raise TooLarge(f"the file is over the limit of {MAX_BYTES >> 20} MB")


def decode(data: bytes, long_side: float = FIRST_LOOK) -> Picture:
    """Decode an image's first frame. A JPEG comes out reduced, but no smaller than `long_side`."""
    sniff(data[:SNIFF_BYTES], len(data))
    try:
        # Pillow warns of odd metadata that does not matter here.
        with warnings.catch_warnings(action="ignore"):
            try:
                return _picture(data, long_side)
            except _Damaged:
                if (mended := _mended(data)) is None:
                    raise
            return _picture(mended, long_side)
    except MemoryError:
        raise TooLarge("decoding it ran out of memory") from None


def _pillow(call: Callable[..., T], *arguments: object) -> T:
    """Make one call in which Pillow reads a file's content.

    A damaged file makes it raise all sorts of errors. The same errors anywhere else are faults of the program, and must
    not pass for damage, or a good photo would be `undecodable` for ever.
    """
    try:
        return call(*arguments)
    except UnidentifiedImageError:
        raise _Damaged("damaged image: its header cannot be read") from None
    except Image.DecompressionBombError:
        raise TooLarge(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except _DAMAGE as error:
        if error.__traceback__ and not error.__traceback__.tb_next:
            raise  # Pillow was not even entered, so the call itself is wrong
        raise _Damaged(f"damaged image: {error}") from None


def _open(data: bytes) -> Image.Image:
    return _pillow(Image.open, io.BytesIO(data), "r", _FORMATS)


def _mended(data: bytes) -> bytes | None:
    """Return a file that Pillow refused in a form that it may take, if the fault can lie outside the pixels."""
    if data.startswith(png_chunks.SIGNATURE):
        return png_chunks.without_metadata(data)
    if not data.startswith(jpeg_scans.START_OF_IMAGE):
        return None
    if not (body := jpeg_scans.through_last_scan(data, len(_open(data).getbands()))):
        return None
    # Phones leave out the end marker, and may put a video in its place. But libjpeg makes up what a file with an end
    # marker lacks, so the last scan is whole only if no pixel depends on what comes after it.
    ended, padded = body + jpeg_scans.END_OF_IMAGE, jpeg_scans.padded(body) + jpeg_scans.END_OF_IMAGE
    return ended if np.array_equal(_picture(ended, MAX_SIDE).rgb, _picture(padded, MAX_SIDE).rgb) else None


@cache
def _register_formats() -> None:
    import pi_heif

    Image.init()
    # An image is then one block of memory, which Arrow needs.
    Image.core.set_use_block_allocator(1)  # type: ignore[attr-defined]
    pi_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    # Pillow refuses at twice this figure. Its default would refuse phone photos that we accept.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2)


def _picture(data: bytes, long_side: float) -> Picture:
    image = _open(data)
    width, height = image.size
    is_jpeg = image.format in ("JPEG", "MPO")
    limit = MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS
    if width * height > limit:
        raise TooLarge(f"{width} x {height} is over the limit of {limit // 10**6} megapixels")
    if max(width, height) > MAX_SIDE:
        raise TooLarge(f"{width} x {height} is over the limit of {MAX_SIDE:,} pixels a side")
    if is_jpeg:
        share = min(long_side / max(width, height), math.sqrt(MAX_PIXELS / 4 / (width * height)))
        least = max(1, int(width * share)), max(1, int(height * share))
        _pillow(image.draft, None, least)
        if image.info.get("progressive") and (reduction := round(width / image.width)) >= jpeg_scans.LEAST_REDUCTION:
            image = _open(jpeg_scans.without_fine_passes(data, reduction))
            _pillow(image.draft, None, least)
    _pillow(image.load)
    if not is_jpeg:
        width, height = image.size  # loading turns a TIFF upright by itself
    reduction = round(max(width, height) / max(image.size))
    turn = _turn(image)
    if turn is not None:
        upright = image.transpose(turn)
        if upright.size != image.size:
            width, height = height, width
        image = upright
    return Picture(_rgb(image), width, height, reduction)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Return what makes an image upright."""
    try:
        return _TO_UPRIGHT.get(_pillow(_pillow(image.getexif).get, ExifTags.Base.Orientation))
    except _Damaged:
        return None  # broken metadata does not spoil the pixels


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I") or image.mode == "F":
        # Cameras store 10 to 16 bits in such files, so the brightest value tells the scale.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        peak = float(values.max())
        white = 1.0 if peak <= 1 else 2.0 ** max(8, math.ceil(math.log2(peak + 1))) - 1
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    elif _pillow(getattr, image, "has_transparency_data"):
        layer = image if image.mode == "RGBA" else _pillow(image.convert, "RGBA")
        if (pixels := _memory(layer)).view("<u4").min() >= _OPAQUE:
            return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode == "L":
        return np.asarray(cv2.cvtColor(np.asarray(image), cv2.COLOR_GRAY2RGB))
    pixels = _memory(image if image.mode == "RGB" else _pillow(image.convert, "RGB"))
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))


def _memory(image: Image.Image) -> Pixels:
    """Return Pillow's own memory of an RGB or RGBA image, four bytes a pixel. np.asarray would copy it twice."""
    return np.ndarray((image.height, image.width, 4), np.uint8, pa.array(image).values.buffers()[1])
