"""Fitting without Spark, on made-up features in which each label has a direction of its own."""

import numpy as np
import pytest

from emotionet_schemas.facs import PARTS
from emotionet_udf.faces.face import Crop
from emotionet_udf.features.network import Opinion
from emotionet_udf.features.space import Block, FaceSpace, Region
from emotionet_udf.learning.blending import fit_blend, fixed_blend
from emotionet_udf.learning.fitting import Examples, fit_model, merge_rare_levels
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.discriminant import UNCODED, UNGRADED
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.recogniser import Evidence
from support.launch import FROZEN

CROP = Crop.from_bytes((FROZEN / "collins.crop").read_bytes())
WIDTH = 24


class NarrowSpace(FaceSpace):
    def au_regions(self):
        return [Region([Block(np.arange(WIDTH), 1, "standardise")])]

    screen_regions = au_regions


def fitted(levels, network=None, digests=None):
    matrix = np.column_stack(list(levels.values())).astype(np.int32)
    random, faces = np.random.default_rng(0), len(matrix)
    features = np.zeros((faces, FaceSpace().size), np.float32)
    features[:, :WIDTH] = (matrix > 0) @ random.normal(size=(len(levels), WIDTH)) + random.normal(
        0, 0.3, (faces, WIDTH)
    )
    examples = Examples(
        NarrowSpace(),
        lambda rows, columns: features[rows][:, columns],
        lambda rows: [CROP] * len(rows),
        list(levels),
        matrix,
        np.arange(faces).astype(str),
        np.arange(faces, dtype=np.uint64) if digests is None else digests,
        np.ones(faces, bool),
    )
    return fit_model(examples, np.arange(faces), network), features


def coin(seed, level=2, faces=120):
    return level * np.random.default_rng(seed).integers(0, 2, faces)


def test_a_model_learns_any_au_and_the_looks_that_it_is_shown():
    levels = {"au12": coin(0), "au27": coin(1), "au38": np.zeros(120), "happy": coin(0), "sad": coin(2)}
    model, features = fitted(levels)
    assert (model.aus, model.looks) == ((12, 27), ("happy", "sad"))
    found = model.recogniser.weigh(features).log_odds >= 0
    assert (found == np.column_stack([levels[name] > 0 for name in model.recogniser.labels])).all()
    (row,) = annotate(model, [CROP]).to_pylist()
    assert row["au27"] in (0, 2)
    assert row["angry_prob"] is row["au01"] is None


def test_without_looks_the_emotion_is_the_prototype_and_hidden_parts_are_borrowed():
    model, _ = fitted({"au12": coin(0), "au25": coin(1), **dict.fromkeys(PARTS, np.zeros(120))})
    (row,) = annotate(model, [CROP]).to_pylist()
    assert (row["emotion"], row["basic_emotion"], row["hidden"]) == (row["prototype"], None, [])
    assert (model.own_cover, model.own_screen, len(model.seen)) == (False, False, 120)


def test_enough_hidden_parts_and_drawings_give_a_model_that_needs_no_network():
    others = {name: coin(seed, UNGRADED) for seed, name in enumerate([*PARTS, "drawing"], 1)}
    model, _ = fitted({"au12": coin(0), **others})
    assert (model.own_cover, model.own_screen, model.network) == (True, True, None)


def test_a_model_has_seen_what_its_network_has_and_learns_its_share_from_other_faces_alone():
    network, levels = Model.load().network, {"au12": coin(0), "au27": coin(1)}
    on_new, _ = fitted(levels, network)
    on_seen, _ = fitted(levels, network, network.seen[:120])
    assert np.isin(network.seen, on_new.seen).all()
    assert on_seen.recogniser.blends == {"au12": fixed_blend("au12")}
    # Every crop here is one smile, so the network knows nothing of these labels.
    assert on_new.recogniser.blends["au12"].network < fixed_blend("au12").network - 0.1


@pytest.mark.parametrize("informed", [0, 1])
def test_the_blend_comes_to_trust_whichever_predicts_the_labels(informed):
    random, levels = np.random.default_rng(0), coin(0, faces=2000) * np.tile([1, 2], 1000)
    log_odds, grades = random.normal(0, 3, (2, 2000)), random.normal(3, 1, (2, 2000))
    log_odds[informed], grades[informed] = np.where(levels, 2, -2) + random.normal(0, 2, 2000), levels
    opinion = Opinion(["au12"], log_odds[1], grades[1])
    blend = fit_blend("au12", levels, Evidence(log_odds[0], 0, grades[0], 0, 0), opinion.log_odds, opinion.grades)
    assert blend[:2] == pytest.approx(np.eye(2)[informed], abs=0.15)
    assert blend.network_grade == pytest.approx(informed, abs=0.05)


def merged(counts, copies=1, people=None):
    levels = np.repeat(list(counts), list(counts.values()))
    people, real = np.arange(len(levels)) if people is None else people, np.arange(copies * len(levels)) < len(levels)
    return dict(
        zip(levels.tolist(), merge_rare_levels(np.tile(levels, copies), np.tile(people, copies), real), strict=False)
    )


def test_an_intensity_that_one_person_shows_joins_its_neighbour():
    assert merged({0: 6, 2: 6, 4: 6, 5: 6}, people=np.array([*range(18), *[0] * 6])) == {0: 0, 2: 2, 4: 4, 5: 4}
    assert merged({UNCODED: 1, 0: 1, 1: 1, 5: 1}) == {UNCODED: UNCODED, 0: 0, 1: UNGRADED, 5: UNGRADED}


def test_altered_copies_are_not_examples():
    assert merged({0: 9, 2: 9, 5: 3}, copies=2) == {0: 0, 2: 2, 5: 2}


@pytest.mark.parametrize("graded", [3, 12, 100])
def test_a_few_faces_of_one_intensity_do_not_grade_all_the_others(graded):
    assert merged({0: 50, 5: graded, UNGRADED: 497}, copies=2) == {0: 0, 5: UNGRADED, UNGRADED: UNGRADED}
    assert merged({0: 50, 2: 20, 5: 20, UNGRADED: 497}) == {0: 0, 2: 2, 5: 5, UNGRADED: UNGRADED}


def test_an_ungraded_au_is_present_with_a_null_intensity():
    levels = coin(0, UNGRADED, 500)
    levels[np.flatnonzero(levels)[:6]] = 5
    model, features = fitted({"au12": levels})
    evidence = model.recogniser.weigh(features)
    assert ((evidence.log_odds[:, 0] >= 0) == (levels > 0)).all()
    assert np.isnan(evidence.grades).all()
