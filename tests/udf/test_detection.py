import math
import random
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from emotionet_udf.faces import alignment, litert, mesh
from emotionet_udf.faces.blazeface import Proposal
from emotionet_udf.faces.detection import BLAZEFACE, NO_FACE, TURNED_AWAY, VIOLA_JONES, find_faces, read_faces
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.picture import Picture, Region
from emotionet_udf.photos import examine
from support.pictures import encoded, photo, portrait
from support.scenes import MISFIT, landmarks, misfit, pasted


def faces_of(image, detector=BLAZEFACE):
    return read_faces(encoded(image, quality=92), detector)[1]


def centre(face):
    return face.x + face.width / 2, face.y + face.height / 2


@pytest.mark.parametrize("detector", [BLAZEFACE, VIOLA_JONES])
@pytest.mark.parametrize("scale", [0.5, 1, 6])
def test_the_box_is_in_pixels_of_the_original(detector, scale):
    (face,) = faces_of(photo().resize((int(512 * scale),) * 2), detector)
    assert np.allclose(np.array([*centre(face), face.width]) / scale, [224, 124, 95], atol=6)
    assert face.viola_jones
    assert (face.detector_score is None) == (detector == VIOLA_JONES)


@pytest.mark.parametrize("size", [(640, 427), (1, 1), (30, 40_000), (5000, 31)])
def test_a_picture_without_a_face_has_none(size):
    assert faces_of(photo("rocket").resize(size)) == []


@pytest.mark.parametrize(("columns", "rows", "cell"), [(2, 1, 280), (4, 3, 200), (8, 5, 160), (9, 1, 400)])
def test_every_face_of_a_group_is_found_from_left_to_right(columns, rows, cell):
    group = Image.new("RGB", (columns * cell, rows * cell))
    for column, row in np.ndindex(columns, rows):
        group.paste((portrait(), photo("hopper"))[(column + row) % 2].resize((cell, cell)), (column * cell, row * cell))
    faces = faces_of(group)
    assert sorted((int(x // cell), int(y // cell)) for x, y in map(centre, faces)) == list(np.ndindex(columns, rows))
    assert [face.x for face in faces] == sorted(face.x for face in faces)


def test_a_small_face_in_a_large_photo_is_cropped_from_full_detail():
    scene = photo("rocket").resize((3000, 2000))
    scene.paste(portrait(), (400, 300))
    picture, (face,) = read_faces(encoded(scene, quality=92))
    assert picture.reduction == 1
    assert np.allclose(centre(face), [534, 424], atol=6)


def test_a_close_up_that_fills_the_frame_counts():
    (face,) = faces_of(photo().crop((180, 78, 268, 175)).resize((700, 770)))
    assert face.x >= 0
    assert 600 < face.x + face.width <= 700


def test_roll_is_clockwise_and_the_crop_is_level():
    (level,), (rolled,) = faces_of(portrait()), faces_of(portrait().rotate(-25))
    assert rolled.roll - level.roll == pytest.approx(25, abs=3)
    assert np.abs(rolled.crop.landmarks - level.crop.landmarks).mean() < 2.5


def test_a_mirror_turns_yaw_and_roll_but_not_pitch():
    (face,), (mirrored,) = faces_of(portrait()), faces_of(ImageOps.mirror(portrait()))
    assert np.allclose([-face.yaw, face.pitch, -face.roll], [mirrored.yaw, mirrored.pitch, mirrored.roll], atol=4)


def test_the_widened_network_gives_the_outputs_of_the_shipped_one():
    shipped, rgb = (
        litert.model_file("face_detection/face_detection_short_range"),
        np.asarray(portrait().resize((80, 80))),
    )
    ours, theirs = (litert.Network(model, -1, (80, 80))(rgb) for model in (litert.with_whole_vectors(shipped), shipped))
    assert theirs[1].max() > 0
    for one, other in zip(ours, theirs, strict=True):
        assert np.allclose(one, other, rtol=1e-4, atol=1e-3)


def test_a_stored_crop_is_the_fresh_one():
    (face,) = faces_of(portrait())
    stored = Crop.from_bytes(face.crop.to_bytes())
    assert np.array_equal(stored.landmarks, face.crop.landmarks)
    assert np.array_equal(stored.maps, face.crop.maps)
    assert np.array_equal(stored.grey(), face.crop.grey())
    assert np.array_equal(stored.outline, face.crop.outline)


def test_a_crop_without_an_outline_is_stored_as_in_lake_format_1():
    crop = faces_of(portrait())[0].crop
    old = (
        struct.pack("<II", len(crop.jpeg), 256)
        + crop.landmarks.tobytes()
        + crop.maps.astype("<f2").tobytes()
        + crop.jpeg
    )
    stored = Crop.from_bytes(old)
    assert (stored.jpeg, stored.outline, stored.to_bytes()) == (crop.jpeg, None, old)
    assert (stored.beyond_edge(stored.landmarks[:, :2]) < 0).all()


@pytest.mark.parametrize("angle", [0, 20])
def test_a_crop_knows_how_far_a_landmark_lies_beyond_the_picture(angle):
    (face,) = faces_of(portrait().rotate(angle).crop((0, 0, 280, 155)))
    pixels = np.hypot(*face.to_image[:, 0]) * Crop.from_bytes(face.crop.to_bytes()).beyond_edge(
        face.crop.landmarks[:, :2]
    )
    assert np.allclose(pixels, np.maximum(-landmarks(face), landmarks(face) - (280, 155)).max(axis=1), atol=0.01)
    assert pixels.min() < 0 < pixels.max()


def test_a_small_face_beside_a_large_one_is_found():
    pair = Image.new("RGB", (800, 400))
    pair.paste(photo().resize((400, 400)))
    pair.paste(photo("hopper").resize((400, 400)), (400, 0))
    picture = Picture.of(np.asarray(pair))
    small, large = find_faces(picture)
    assert [face.x for face in find_faces(picture, known=[small])] == [large.x]
    assert find_faces(picture, known=[small, large]) == []


def test_a_portrait_anywhere_in_a_scene_is_found_once_and_fitted_as_on_its_own():
    chance, rocket = random.Random(0), photo("rocket").resize((1280, 853))
    portraits = [(image, landmarks(faces_of(image)[0])) for image in (portrait(), photo("hopper"))]
    for _ in range(40):
        scene, corner = rocket.copy(), (chance.randrange(1000), chance.randrange(500))
        points = pasted(scene, *chance.choice(portraits), corner, chance.randrange(200, 280))
        (face,) = faces_of(scene)
        assert misfit(face, points) < MISFIT
        after = mesh.Fit(Region(96, 96, 192), None, face.crop.landmarks, [], 0).next_region()
        assert np.allclose([after.x, after.y, after.side / 2, 100 * after.angle], [96, 96, 96, 0], atol=7)


@pytest.mark.parametrize("shift", [(0, -0.4), (0, 0.4), (0.4, 0), (-0.3, -0.3), (0, -0.2), (0.2, 0.2)])
@pytest.mark.parametrize("zoom", [0.6, 1, 1.6])
def test_a_poor_proposal_gives_the_right_mesh_or_none(shift, zoom):
    picture, (face,) = Picture.of(np.asarray(photo("hopper"))), faces_of(photo("hopper"))
    region = Region(*np.add(centre(face), np.multiply(shift, face.height)), zoom * face.width)
    proposal = Proposal(region, 0.9, [complex(region.x, region.y)] * 6)
    aligned = alignment.align(picture, proposal, alignment.view_of(proposal))
    assert aligned or zoom != 1 or max(map(abs, shift)) > 0.2
    if aligned:
        assert np.abs(aligned.fit.points - landmarks(face) @ (1, 1j)).mean() < MISFIT * face.height


@pytest.mark.parametrize("name", ["collins", "hopper"])
@pytest.mark.parametrize("angle", [90, 150, 180, 210, 270])
def test_a_turned_picture_gives_the_upright_mesh_or_no_face(name, angle):
    (upright,), turned = (
        faces_of(photo(name)),
        faces_of(photo(name).rotate(angle, Image.Resampling.BICUBIC, expand=True)),
    )
    assert turned or 90 < angle < 270
    for face in turned:
        assert math.remainder(upright.roll - angle - face.roll, 360) == pytest.approx(0, abs=6)
        assert np.abs(face.crop.landmarks - upright.crop.landmarks).mean() < 4


@pytest.mark.parametrize(("columns", "rows"), [(4, 4), (6, 4), (8, 5)])
def test_a_contact_sheet_of_tight_grey_portraits_is_found_whole(columns, rows):
    heads = [photo().crop((150, 45, 300, 195)), photo("hopper").crop((120, 85, 405, 370))]
    sheet = Image.new("L", (columns * 200, rows * 200))
    for column, row in np.ndindex(columns, rows):
        sheet.paste(heads[(column + row) % 2].resize((200, 200)), (column * 200, row * 200))
    assert sorted((x // 200, y // 200) for x, y in map(centre, faces_of(sheet))) == list(np.ndindex(columns, rows))


def test_a_face_in_a_scene_gets_the_mesh_of_the_face_alone(shared):
    (alone,), (face,) = (
        read_faces((shared / f"tricky/{name}.jpg").read_bytes())[1]
        for name in ("control_scene_face", "scene_wrong_aus")
    )
    shift = (landmarks(face) - landmarks(alone)).mean(axis=0)
    assert misfit(face, landmarks(alone) + shift) < 0.02


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("ghost_panorama", 1, 1),
        ("ghost_1080p", 1, 1),
        ("masked", 1, 1),
        ("sheet_of_24", 22, 24),
        ("sheet_of_40", 38, 40),
    ],
)
def test_tricky_pictures_have_their_number_of_faces(shared, name, least, most):
    assert least <= len(read_faces((shared / f"tricky/{name}.jpg").read_bytes())[1]) <= most


def test_upside_down_portraits_are_never_fitted_the_wrong_way_up(shared):
    paths = sorted((shared / "studio").glob("*.jpg"))[:20]
    rolls = [face.roll for path in paths for face in faces_of(Image.open(path).rotate(180))]
    assert len(rolls) > 5
    assert min(map(abs, rolls)) > 165


def test_a_profile_that_the_mesh_cannot_fit_is_said_to_be_turned(shared):
    found = examine((shared / "groups/13_Interview_Interview_On_Location_13_372.jpg").read_bytes())
    assert (found.status, found.detail) == ("no_face", TURNED_AWAY)
    assert examine(encoded(photo("rocket"))).detail == NO_FACE
