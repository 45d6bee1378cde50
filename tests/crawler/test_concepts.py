import json

import pytest
from typer.testing import CliRunner

from emotionet_crawler.settings import WebSettings
from emotionet_crawler.vocabulary import concepts, wordnet
from emotionet_jobs.cli.app import app
from emotionet_schemas.errors import UserError


@pytest.fixture
def installed():
    if wordnet.installed() is None:
        pytest.skip("needs WordNet: on Debian, wordnet-base")


def names(words, **options):
    return {concept.name for concept in concepts.expand(words, **options)}


def test_the_shipped_table_is_what_wordnet_says(installed):
    assert list(concepts.feelings().values()) == wordnet.under(concepts.ROOT)


def test_a_concept_includes_its_hyponyms():
    assert {"anxiety.n.02", "edginess.n.01", "willies.n.01"} < names(["Anxiety"]) < names(["emotion"])


def test_sexual_concepts_are_crawled_only_when_asked_for():
    assert len(names(["feeling"], sexual=True)) == 446
    assert "sexual_desire.n.01" not in names(["feeling"]) | names(["desire"])
    assert "love.n.04" not in names(["love"])
    assert "libido.n.01" in names(["sexual desire"])
    assert not [word for word in concepts.keywords(["feeling"], False, False) if "sex" in word or "erotic" in word]


@pytest.mark.parametrize("word", ["Happy", "sad", "fearful", "angry", "surprised", "disgusted", "awed", "Stage_Fright"])
def test_folder_names_map_to_concepts(word):
    assert concepts.concepts_of(word)[0][:3] == word.lower()[:3]


def test_a_folder_name_that_is_no_feeling_maps_to_nothing():
    assert concepts.concepts_of("train") == concepts.concepts_of("") == []


def test_a_misspelt_word_gets_suggestions():
    with pytest.raises(UserError, match="did you mean anxiety"):
        concepts.resolve("anxeity")


def test_any_noun_or_verb_is_a_root(installed):
    assert "smirk.n.01" in names(["facial expression"])
    assert "grin.v.01" in names(["smile.v.01"])
    for word in ("smile.v.99", "smile.x.1", "a.b.c", ".."):
        with pytest.raises(UserError, match="not a known concept"):
            concepts.resolve(word)


def test_the_command_shows_each_concept_once():
    tree = CliRunner().invoke(app, ["concepts"]).stdout.splitlines()
    rows = json.loads(CliRunner().invoke(app, ["concepts", "--format", "json"]).stdout)
    assert sorted(line.split()[0] for line in tree) == sorted(row["concept"] for row in rows)
    assert len(rows) == 446 and tree[0].startswith("feeling.n.01") and tree[1].startswith("  a")


def test_options_overrule_a_settings_file(tmp_path):
    (tmp_path / "s.toml").write_bytes(b'\xef\xbb\xbfhost-rate = 9\r\nlimit = 5\r\nconcepts = "joy"\r\n')
    loaded = WebSettings.load(tmp_path / "s.toml", limit=7, contact=None)
    assert loaded == WebSettings(concepts=("joy",), limit=7, host_rate=9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"hostrate = 1", "try host_rate"),
        (b'allow_private_hosts = "false"', "true or false"),
        (b"deadline = nan", "between"),
        (b'contact = "a\\nb"', "one line"),
        (b"limit: 3", "not valid TOML"),
        ("limit = 3".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "s.toml").write_bytes(text)
    with pytest.raises(UserError, match=cause):
        WebSettings.load(tmp_path / "s.toml")


@pytest.mark.parametrize(
    ("word", "feelings"),
    [
        ("depressed", ["depression"]),
        ("Bored", ["boredom"]),
        ("anxious", ["anxiety"]),
        ("proud", ["pride"]),
        ("unhappy", ["sadness", "unhappiness"]),
        ("unafraid", []),
    ],
)
def test_an_adjective_names_its_feeling_and_never_the_opposite(word, feelings):
    assert [name.partition(".")[0] for name in concepts.concepts_of(word) if "fearless" not in name] == feelings
