import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from emotionet_udf.copies import hashes, scenes
from emotionet_udf.copies.fingerprint import fingerprint
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.copies.verification import Evidence, compare
from emotionet_udf.imaging.picture import Region
from support import copies, near_misses
from support.verdicts import COLLINS, HOPPER, ROCKET, read, verdict

SQUARE = [
    ImageOps.fit(image, (400, 400), centering=(0.5, 0)) for image in (COLLINS.crop((90, 0, 360, 270)), HOPPER, ROCKET)
]


def hashes_of(image):
    return np.frombuffer(fingerprint(*read(image)), hashes.HASH)


@pytest.mark.parametrize("kind", copies.KINDS)
@pytest.mark.parametrize("original", [COLLINS, HOPPER], ids=["collins", "hopper"])
def test_a_copy_shares_a_key_and_is_confirmed(original, kind):
    for seed in range(3):
        copy = kind(original, random.Random(seed))
        assert (hashes_of(original)["keys"][:, None] == hashes_of(copy)["keys"]).any()
        assert verdict(original, copy) == ("near copy, mirrored" if kind is copies.mirrored else "near copy")


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.grayscale,
        lambda image: ImageEnhance.Brightness(image).enhance(0.85),
        lambda image: image.resize((image.width, round(0.85 * image.height))),
    ],
    ids=["grey", "darker", "squeezed"],
)
def test_tone_and_proportions_do_not_matter(change):
    assert verdict(COLLINS, change(COLLINS)) == "near copy"


def test_a_mirror_changes_no_key_and_adds_no_distance():
    views = np.random.default_rng(0).integers(0, 256, (20, hashes.VIEW, hashes.VIEW), np.uint8)
    whole = np.arange(20) < 10
    plain, flipped = (
        hashes.of(hashes.project(np.array([hashes.spectrum(view) for view in some]), whole), whole)
        for some in (views, views[:, :, ::-1])
    )
    assert (plain["keys"] == flipped["keys"]).all()
    assert not hashes.distance(plain["bits"], flipped["bits"]).any()
    assert hashes.distance(plain["bits"][1:], plain["bits"][:-1]).min() > 24


@pytest.mark.parametrize("brightness", [1, 0.5])
@pytest.mark.parametrize("expression", near_misses.EXPRESSIONS)
def test_another_expression_is_not_a_copy(expression, brightness):
    before = ImageEnhance.Brightness(COLLINS).enhance(brightness)
    after = expression(before, near_misses.landmarks(COLLINS))
    assert verdict(before, after) is None
    assert verdict(after, before) is None


def test_a_mouth_that_only_gets_lighter_is_not_taken_for_a_watermark():
    dim, points = ImageEnhance.Brightness(HOPPER).enhance(0.6), near_misses.landmarks(HOPPER)
    assert verdict(dim, near_misses.grafted(dim, points, HOPPER, points, near_misses.MOUTH)) is None


def test_group_photos_with_one_changed_face_are_not_copies():
    collins, hopper, _ = SQUARE
    smiling = near_misses.smiling(collins, near_misses.landmarks(collins))
    group = near_misses.side_by_side([hopper, collins], 2)
    assert len(read(group)[1]) == 2
    assert verdict(group, copies.mirrored(group, None)) == "near copy, mirrored"
    assert verdict(group, near_misses.side_by_side([hopper, smiling], 2)) is None


def test_one_face_pasted_into_two_scenes_makes_no_copy():
    face = SQUARE[1].resize((200, 200))
    pictures = [SQUARE[2].copy(), ImageOps.flip(SQUARE[2])]
    for scene in pictures:
        scene.paste(face, (100, 100))
    assert verdict(*pictures) is None


def test_a_copy_may_lose_a_face_but_not_bring_one():
    pair = near_misses.side_by_side(SQUARE[:2], 2)
    assert verdict(pair, SQUARE[0]) == "near copy"
    assert verdict(SQUARE[0], pair) is None


@pytest.mark.parametrize("side", [1600, 2400])
def test_a_crop_of_the_one_face_in_a_wide_shot_is_a_copy_whichever_came_first(side):
    wide = ROCKET.resize((side, side * 2 // 3))
    wide.paste(SQUARE[1].resize((300, 300)), (500, 300))
    crop = wide.crop((510, 290, 790, 590))
    assert (verdict(wide, crop), verdict(crop, wide)) == ("near copy", "near copy")
    assert verdict(wide, near_misses.smiling(crop, near_misses.landmarks(crop))) is None


@pytest.mark.parametrize("ink", ["white", "black"])
def test_a_watermark_that_stays_within_the_face_is_no_change_of_it(ink):
    points, mask = near_misses.landmarks(SQUARE[0]), Image.new("L", SQUARE[0].size)
    font = ImageFont.load_default(0.2 * np.linalg.norm(points[263] - points[33]))
    ImageDraw.Draw(mask).text(points[168].tolist(), "PREVIEW", 100, font, anchor="mt")
    assert verdict(SQUARE[0], Image.composite(Image.new("RGB", mask.size, ink), SQUARE[0], mask)) == "near copy"


def test_two_people_are_turned_down_before_any_alignment(monkeypatch):
    monkeypatch.delattr(scenes, "align")
    assert verdict(COLLINS, HOPPER) is None


def test_a_face_that_one_image_hides_keeps_them_apart():
    pair = near_misses.side_by_side(SQUARE[:2], 2)
    hidden, points = pair.copy(), near_misses.landmarks(SQUARE[1]) + np.array([400, 0])
    hidden.paste("grey", (*points.min(axis=0).astype(int), *points.max(axis=0).astype(int)))
    assert len(read(hidden)[1]) == 1
    assert verdict(hidden, pair) is None
    assert verdict(pair, hidden) is None


def test_a_small_copy_does_not_stand_for_faces_too_small_to_find_in_it():
    scene = SQUARE[0].resize((800, 800))
    scene.paste(SQUARE[1].resize((200, 200)), (600, 0))
    small = scene.resize((200, 200))
    assert (len(read(scene)[1]), len(read(small)[1])) == (2, 1)
    assert verdict(scene, small) == "near copy"
    assert verdict(small, scene) is None


@pytest.mark.parametrize("seed", range(40))
def test_unrelated_pictures_of_odd_shapes_are_not_copies_though_they_share_a_face(seed):
    chance, crop = np.random.default_rng(seed), read(HOPPER)[1][0].crop

    def evidence(levels):
        width, height = chance.choice([28, 100, 3000, 30_000], 2).tolist()
        shape = [max(1, min(side, 128 * side // max(width, height))) for side in (height, width)]
        grey = chance.integers(0, levels, shape, np.uint8)
        frame = Region(*chance.uniform(0, (width, height)), chance.uniform(28, 300), chance.uniform(-3, 3))
        return Evidence(Thumbnail(width, height, grey, [frame], frame.to_image(192)[None]), lambda _: crop)

    noise, other = evidence(256), evidence(chance.choice([1, 256]))
    assert (compare(noise, other), compare(other, noise)) == (None, None)
