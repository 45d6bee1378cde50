import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_schemas.facs import AUS, BASIC_EMOTIONS, EMOTIONS, PAPER_AUS
from emotionet_udf.recognition.discriminant import UNCODED, UNGRADED
from emotionet_udf.recognition.emotions import HALVES, as_viewed, categorise, impressions


def emotion(levels, aus=AUS, doubtful=()):
    probs = [0.6 if au in doubtful else 0.95 if levels.get(au) else 0.1 for au in aus]
    return categorise(aus, np.array([[levels.get(au, 0) for au in aus]]), np.array([probs]))[0]


@pytest.mark.parametrize("level", [3, 5, UNGRADED])
@pytest.mark.parametrize("name", EMOTIONS)
def test_each_row_of_table_1_names_its_own_pattern(name, level):
    assert emotion(dict.fromkeys(EMOTIONS[name], level)).name == name


@pytest.mark.parametrize("extra", [{10: 1}, {10: 2}, {4: 1, 6: 3}, {1: 1, 2: 3}, {4: 1, 26: 3}])
def test_a_trace_leaves_a_smile_happy(extra):
    found = emotion({12: 3, 25: 3} | extra)
    assert found.name == "happy"
    assert len(found.matches) > 1


def test_a_doubtful_au_makes_no_compound():
    assert emotion({10: 3, 12: 3, 25: 3}, doubtful=[10]) == ("happy", 0.95, ["happy", "happily disgusted"])
    assert emotion({4: 1, 25: 2, 26: 2}) == (None, None, ["angrily surprised"])


def test_a_tie_goes_to_the_stronger():
    assert emotion({4: 3, 15: 4, 10: 2}).name == "sad"
    assert emotion({4: 3, 15: 2, 10: 4}).name == "sadly disgusted"


def test_no_au_is_neutral_and_no_match_is_null():
    assert emotion({}) == ("neutral", 0.9, [])
    assert emotion({17: 3}) == (None, None, [])


def test_a_model_with_few_aus_guesses_nothing_that_needs_the_others():
    assert emotion({}, aus=(12, 25)).name is None
    assert emotion({}, aus=PAPER_AUS).name == "neutral"
    assert emotion({4: 3, 7: 3, 24: 3}, aus=PAPER_AUS).matches == []


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from(AUS), st.integers(1, UNGRADED), min_size=1))
def test_the_emotion_is_one_of_exactly_the_matching_rows(levels):
    found = emotion(levels)
    assert found.matches == [name for name, aus in EMOTIONS.items() if set(aus) <= set(levels)]
    assert found.name in [*found.matches, None]
    assert (found.name is None) == (found.support is None)


def viewed(levels, hidden=(), **chances):
    """Return `basic_emotion` and `emotion` for these AUs and these probabilities of looks."""
    probs = np.array([[chances.get(name, 0.01) for name in BASIC_EMOTIONS]])
    (impression,) = impressions(BASIC_EMOTIONS, np.log(probs / (1 - probs)), [hidden])
    return impression.basic, as_viewed(impression, emotion(levels)).name


@pytest.mark.parametrize("name", HALVES)
def test_a_compound_needs_its_row_and_both_its_halves(name):
    row, (first, second) = dict.fromkeys(EMOTIONS[name], 3), HALVES[name]
    assert viewed(row, **{first: 0.9, second: 0.7}) == (first, name)
    assert viewed(row, **{first: 0.7, second: 0.9}) == (second, name)
    assert viewed(row, **{first: 0.9, second: 0.1}) == (first, first)
    assert viewed({43: 5}, **{first: 0.9, second: 0.7}) == (first, first)


def test_the_halves_cover_table_1():
    assert {*HALVES, *BASIC_EMOTIONS} == {*EMOTIONS, "neutral"}
    assert {half for halves in HALVES.values() for half in halves} == {*BASIC_EMOTIONS} - {"neutral"}


def test_rage_is_angry_a_closed_smile_is_happy_and_talking_is_nothing():
    assert viewed({4: 4, 25: 4, 26: 4}, angry=0.9) == ("angry", "angry")
    assert viewed({12: 2}, happy=0.8) == ("happy", "happy")
    assert viewed({4: 3, 25: 3, 26: 3}, neutral=0.1) == (None, None)


@pytest.mark.parametrize(
    ("look", "part", "named"),
    [
        ("happy", "eyes", True),
        ("sad", "brows", False),
        ("angry", "eyes", False),
        ("neutral", "eyes", False),
        ("neutral", "chin", True),
    ]
    + [(look, "mouth", False) for look in BASIC_EMOTIONS],
)
def test_no_look_is_named_that_needs_a_hidden_part(look, part, named):
    assert viewed({}, [part], **{look: 0.9}) == ((look, look) if named else (None, None))


def test_a_face_with_a_null_au_is_no_neutral_prototype():
    assert emotion({12: UNCODED}).name is None
