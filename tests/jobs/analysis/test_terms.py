import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_jobs.analysis import terms
from emotionet_jobs.analysis.terms import AuTerm
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import ACTION_UNITS, EMOTIONS

LICENCES = ["CC BY 2.0", "CC BY 4.0", "CC BY-NC 2.0", "CC BY-SA 4.0", "CC0 1.0", "Public domain"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("happiness", "happy"),
        (" Fear ", "fearful"),
        ("Happily-Surprised", "happily surprised"),
        ("surprise and joy", "happily surprised"),
        ("sadly_angry", "sadly angry"),
        ("neutral", "neutral"),
    ],
)
def test_emotions_are_forgiving(text, name):
    assert terms.emotion(text) == name


def test_every_category_and_au_answers_to_its_own_name():
    assert [terms.emotion(name) for name in EMOTIONS] == list(EMOTIONS)
    assert [terms.au_terms(words)[0].au for words in ACTION_UNITS.values()] == list(ACTION_UNITS)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["12", "AU12", "au 12", "AU_12", "Lip corner puller"], [AuTerm(12)]),
        (["1:C", "1:c", "AU01c", "1 C", "1=3", "inner brow raiser:C"], [AuTerm(1, 3)]),
        (["1:C+", "1>=C", "au1 >= 3", "1C+"], [AuTerm(1, 3, at_least=True)]),
        (["27", "mouth stretch"], [AuTerm(27)]),
        (["4:0"], [AuTerm(4, 0)]),
        (["6B+12", "6:b, 12", "AU6B + AU12"], [AuTerm(6, 2), AuTerm(12)]),
        (["6:B+,12", "6B++12"], [AuTerm(6, 2, at_least=True), AuTerm(12)]),
    ],
)
def test_aus_are_forgiving(texts, expected):
    assert [terms.au_terms(text) for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("cc-by", ["CC BY 2.0", "CC BY 4.0"]),
        ("CC-BY-4.0", ["CC BY 4.0"]),
        ("cc0", ["CC0 1.0"]),
        ("public_domain", ["Public domain"]),
    ],
)
def test_a_licence_covers_its_versions_and_no_stricter_licence(text, found):
    assert terms.licences(text, LICENCES) == found


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (terms.emotion, "hapiness", "did you mean happy"),
        (terms.emotion, "bored", "choose from happy, sad"),
        (terms.emotion, "", "choose from"),
        (terms.basic_emotion, "awed", "not a basic emotion: choose from neutral"),
        (terms.part, "eye", "did you mean eyes"),
        (terms.au_terms, "100", "choose from 1, 2, 4"),
        (terms.au_terms, "jaw drp", r"did you mean 26 \(jaw drop\)"),
        (terms.au_terms, "1:F", "intensities are A to E"),
        (terms.au_terms, "9" * 5000, "cannot read"),
        (terms.au_terms, "1:0+", "every face"),
        (lambda text: terms.licences(text, LICENCES), "cc", "not a licence in this lake"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_wrong_name_gets_help(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(max_size=12) | st.text("aucef0125:+=>, ²", max_size=8))
def test_any_text_is_read_or_refused(text):
    for read, valid in [
        (terms.emotion, lambda name: name in (*EMOTIONS, "neutral")),
        (terms.au_terms, lambda read: all(0 < t.au < 100 and t.level in (None, *range(6)) for t in read)),
    ]:
        try:
            assert valid(read(text))
        except UserError as error:
            assert str(error).isprintable()
