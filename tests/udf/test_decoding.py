import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from emotionet_udf.imaging.decoding import BadImage, TooLarge, decode
from emotionet_udf.imaging.picture import Region
from emotionet_udf.imaging.progressive_jpeg import without_fine_passes
from support.pictures import encoded, portrait

pillow_heif.register_heif_opener()
UPRIGHT = portrait()
FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM"]
SMALL = {kind: encoded(UPRIGHT.resize((48, 40)), kind) for kind in FORMATS}
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def difference(picture, image):
    assert (picture.width, picture.height) == image.size
    return np.abs(picture.rgb.astype(int) - np.asarray(image.convert("RGB"))).mean()


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_same_pixels(kind):
    assert difference(decode(encoded(UPRIGHT, kind)), UPRIGHT) < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_turns_a_photo_upright_once(kind, orientation):
    upright, exif = UPRIGHT.reduce(2), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(upright.transpose(STORED_AS[orientation]), kind, exif=exif.tobytes())
    assert difference(decode(data), upright) < 8


def test_cmyk_is_converted():
    assert difference(decode(encoded(UPRIGHT.convert("CMYK"))), UPRIGHT) < 6


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_deep_grey_is_scaled_not_clipped(bits, kind):
    grey = UPRIGHT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) << (bits - 8))
    assert difference(decode(encoded(deep, kind)), grey) < 1


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_what_is_transparent_becomes_white(mode):
    assert decode(encoded(Image.new(mode, (40, 40)), "PNG")).rgb.min() == 255


@pytest.mark.parametrize("progressive", [False, True])
def test_a_reduced_jpeg_keeps_the_coordinates_of_the_original(progressive):
    large = UPRIGHT.resize((2801, 2603))
    picture = decode(encoded(large, progressive=progressive))
    assert picture.reduction > 1
    assert (picture.width, picture.height) == large.size
    expected = np.asarray(large.resize((100, 100), Image.Resampling.BOX, (900, 600, 1900, 1600)))
    assert np.abs(picture.view(Region(1400, 1100, 1000), 100).astype(int) - expected).mean() < 3


@pytest.mark.parametrize("reduction", [4, 8])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"comment": b"\xff\xda\xff\xd9"}])
def test_a_reduced_progressive_jpeg_looks_like_a_plain_one(reduction, options):
    large = UPRIGHT.resize((1120, 1040))
    plain, progressive = (encoded(large, quality=90, progressive=way, **options) for way in (False, True))
    assert len(without_fine_passes(progressive, reduction)) < 0.9 * len(progressive)
    ours, theirs = (decode(data, 1100 // reduction) for data in (progressive, plain))
    assert ours.reduction == reduction
    assert np.abs(ours.rgb.astype(int) - theirs.rgb).mean() < 1.5


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1500), st.sampled_from([0, 1, 2, 0xD9, 0xDA, 0xFF])), max_size=6))
def test_skipping_passes_survives_any_damage(edits):
    data = bytearray(encoded(UPRIGHT.resize((48, 40)), progressive=True))
    for at, value in edits:
        data[at % len(data)] = value
    assert len(without_fine_passes(bytes(data), 8)) <= len(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"  <!doctype html><title>404</title>", "HTML"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9", "not in a known"),
        (encoded(UPRIGHT)[:5000], "truncated"),
        (encoded(UPRIGHT.resize((2800, 2600)), progressive=True)[:-3000], "truncated"),
    ],
    ids=["empty", "html", "eps", "truncated", "truncated progressive"],
)
def test_a_broken_file_names_its_cause(data, cause):
    with pytest.raises(BadImage, match=cause):
        decode(data)


@pytest.mark.parametrize("size", [(11_000, 11_000), (60_000, 60_000), (70_000, 30)])
def test_size_is_refused_from_the_header_alone(size):
    header = b"IHDR" + struct.pack(">II", *size) + SMALL["PNG"][24:29]
    with pytest.raises(TooLarge, match="limit"):
        decode(SMALL["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + SMALL["PNG"][33:])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_any_damage_gives_pixels_or_a_status(kind, edits):
    data = bytearray(SMALL[kind])
    for at, value in edits:
        data[at % len(data)] = value
    try:
        rgb = decode(bytes(data)).rgb
    except BadImage as error:
        assert str(error)
    else:
        assert (rgb.dtype, rgb.shape[2]) == (np.uint8, 3)
