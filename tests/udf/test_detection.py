import numpy as np
import pytest
from PIL import Image, ImageOps

from emotionet_udf.faces.detection import BLAZEFACE, VIOLA_JONES, read_faces
from emotionet_udf.faces.face import Crop
from support.pictures import encoded, photo, portrait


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


def test_a_stored_crop_is_the_fresh_one():
    (face,) = faces_of(portrait())
    stored = Crop.from_bytes(face.crop.to_bytes())
    assert np.array_equal(stored.landmarks, face.crop.landmarks)
    assert np.array_equal(stored.maps, face.crop.maps)
    assert np.array_equal(stored.grey(), face.crop.grey())


def test_a_small_face_beside_a_large_one_is_found():
    pair = Image.new("RGB", (800, 400))
    pair.paste(photo().resize((400, 400)))
    pair.paste(photo("hopper").resize((400, 400)), (400, 0))
    assert len(faces_of(pair)) == 2
