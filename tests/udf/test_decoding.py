import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

from emotionet_udf.imaging import decoding
from emotionet_udf.imaging.decoding import BadImage, TooLarge, decode
from emotionet_udf.imaging.jpeg_scans import without_fine_passes
from emotionet_udf.imaging.picture import Region
from support.pictures import encoded, portrait

UPRIGHT = portrait()
HEICS = {n: Path(__file__).with_name("heic").joinpath(f"orientation-{n}.heic").read_bytes() for n in range(1, 9)}
FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM"]
SMALL = {kind: encoded(UPRIGHT.resize((48, 40)), kind) for kind in FORMATS} | {"HEIF": HEICS[1]}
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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_turns_a_photo_upright_once(kind, orientation):
    upright, exif = UPRIGHT.reduce(2), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(upright.transpose(STORED_AS[orientation]), kind, exif=exif.tobytes())
    assert difference(decode(data), upright) < 8


@pytest.mark.parametrize("orientation", HEICS)
def test_a_heic_is_turned_upright_once(orientation):
    assert difference(decode(HEICS[orientation]), UPRIGHT.reduce(2)) < 8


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


@pytest.mark.parametrize(("alpha", "level"), [(255, 0), (254, 1)])
def test_one_pixel_that_is_hardly_transparent_is_laid_on_white_too(alpha, level):
    image = UPRIGHT.convert("RGBA")
    image.putpixel((5, 3), (0, 0, 0, alpha))
    expected = np.array(UPRIGHT)
    expected[3, 5] = level
    assert np.array_equal(decode(encoded(image, "PNG")).rgb, expected)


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


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(8, 90), st.integers(8, 90), st.integers(20, 100), st.integers(0, 3), st.sampled_from(["RGB", "L"]))
def test_skipping_passes_changes_no_pixel_at_an_eighth(width, height, quality, restarts, mode):
    image = UPRIGHT.resize((width, height)).convert(mode)
    data = encoded(image, quality=quality, progressive=True, subsampling=0, restart_marker_rows=restarts)
    skipped = without_fine_passes(data, 8)
    ours, whole = (Image.open(io.BytesIO(file)) for file in (skipped, data))
    for opened in ours, whole:
        opened.draft(None, (1, 1))
    assert len(skipped) < len(data)
    assert ours.tobytes() == whole.tobytes()
    assert without_fine_passes(data[:-2], 8) == data[:-2]


JPEGS = {
    "plain": {},
    "restarts": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "with an end marker in a comment": {"comment": b"\xff\xd9"},
}
VIDEO = b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(20_000)


@pytest.mark.parametrize("rest", [b"", b"\xff", bytes(100), VIDEO], ids=["nothing", "half", "zeros", "video"])
@pytest.mark.parametrize("long_side", [640, 30])
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_needs_no_end_marker(kind, long_side, rest):
    data = encoded(UPRIGHT, **JPEGS[kind])
    assert np.array_equal(decode(data[:-2] + rest, long_side).rgb, decode(data, long_side).rgb)


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_lacks_pixels_is_refused_wherever_it_is_cut(kind):
    data = encoded(UPRIGHT.resize((48, 144)), **JPEGS[kind])  # whole blocks, so that every byte shows
    markers = [at + step for at in range(len(data) - 40) if data[at] == 0xFF and data[at + 1] for step in (0, 1, 2)]
    for cut in [*markers, *range(20, len(data) - 20, 37)]:
        with pytest.raises(BadImage):
            decode(data[:cut])


@pytest.mark.parametrize("fault", ["large XMP", "large profile", "bad checksum"])
def test_a_png_is_read_whatever_its_notes(fault):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_itxt("XML:com.adobe.xmp", "note" * (10**6 if fault == "large XMP" else 1), zip=fault == "large XMP")
    exif[ExifTags.Base.Orientation] = 3
    profile = bytes(4 * 10**6) if fault == "large profile" else None
    data = encoded(UPRIGHT.rotate(180), "PNG", pnginfo=notes, icc_profile=profile, exif=exif).replace(b"note", b"nope")
    assert difference(decode(data), UPRIGHT) == 0
    with pytest.raises(BadImage, match="truncated"):
        decode(data[:-3000])


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError, ZeroDivisionError])
@pytest.mark.parametrize("step", ["_rgb", "_turn", "jpeg_scans.without_fine_passes"])
def test_a_fault_of_the_program_is_not_taken_for_damage(monkeypatch, step, error):
    def faulty(*_):
        raise error("our own")

    monkeypatch.setattr(f"{decoding.__name__}.{step}", faulty)
    with pytest.raises(error, match="our own"):
        decode(encoded(UPRIGHT, progressive=True), 30)


def test_a_wrong_call_of_pillow_is_not_taken_for_damage(monkeypatch):
    monkeypatch.setattr(Image, "open", lambda file: None)
    with pytest.raises(TypeError, match="positional"):
        decode(SMALL["JPEG"])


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
@given(
    st.sampled_from(list(SMALL)), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4)
)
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
