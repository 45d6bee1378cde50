"""The second look settles what the drawing screen leaves in doubt, and is spared the rest."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from emotionet_udf.faces.face import Crop
from emotionet_udf.features.network import SECOND, Network
from emotionet_udf.recognition.model import DRAWING, Model
from emotionet_udf.recognition.scores import score
from support.launch import FROZEN

MODEL = Model.load()
CROP = Crop.from_bytes((FROZEN / "collins.crop").read_bytes())


def drawing_odds(first, second):
    """Return the answer of a model whose screen gives `first` for every face, and whose second look `second`."""
    arrays = {name: values for name, values in MODEL.network.arrays.items() if second or not name.startswith(SECOND)}
    if second:
        arrays |= {f"{SECOND}head/weights": np.zeros(256), f"{SECOND}head/bias": second}
    screen = replace(
        MODEL.screen, blends={DRAWING: MODEL.screen.blends[DRAWING]._replace(own=0, network=0, bias=first)}
    )
    return score(Model.of(MODEL.recogniser, screen, MODEL.cover, Network(arrays), MODEL.seen), [CROP]).drawing.item()


@pytest.mark.parametrize(("first", "second", "drawn"), [(-2, 1, True), (2, -8, False)])
def test_it_overrules_a_doubtful_screen(first, second, drawn):
    assert (drawing_odds(first, second) >= 0) == drawn


@pytest.mark.parametrize(("first", "second"), [(-7, 20), (9, -20), (-1, None)])
def test_a_sure_screen_stands_and_so_does_one_without_it(first, second):
    assert drawing_odds(first, second) == first


def test_it_tells_a_portrait_from_its_stylised_copy():
    look, rgb = MODEL.network.second_look, CROP.rgb()
    sketch, _ = cv2.pencilSketch(rgb, shade_factor=0.06)
    assert look(sketch) > look(CROP.grey()) + 3
