import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_schemas.facs import AUS, EMOTIONS, PAPER_AUS
from emotionet_udf.recognition.discriminant import UNGRADED
from emotionet_udf.recognition.emotions import categorise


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
