import csv
import io
import json
import math
import subprocess
import sys

import pytest

from emotionet_jobs.analysis import narrowing
from emotionet_jobs.analysis.query import Query, matching
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.errors import UserError
from support.covered_lake import covered_lake
from support.launch import ROOT
from support.made_up_lake import make_lake
from support.odd_lake import AUTHOR, KEYWORD, odd_lake

FIGURE_1 = {
    "--emotion happiness": "emotion = 'happy'",
    "--emotion fear": "emotion = 'fearful'",
    "--au 4": "au04 > 0",
    "--au 6": "au06 > 0",
    "--concept anxiety": "array_contains(lineage, 'anxiety.n.02')",
    "--concept disapproval": "array_contains(lineage, 'disapproval.n.01')",
    "--au 1:C": "au01 = 3",
}


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return make_lake(tmp_path_factory.mktemp("made-up"), faces=2500, batch=1500)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return odd_lake(tmp_path_factory.mktemp("odd"))


@pytest.fixture(scope="module")
def covered(tmp_path_factory):
    return covered_lake(tmp_path_factory.mktemp("covered") / "lake")


def found(lake, **wanted):
    with matching(lake, Query(**wanted)) as matches:
        faces = matches.rows("face_id").read_all()["face_id"].to_pylist()
        assert len(faces) == matches.count
        return faces


def test_the_papers_queries_give_the_same_rows_as_spark_sql(emotionet, made_up):
    # One statement for all seven, as each costs Spark seconds.
    tests = ", ".join(FIGURE_1.values())
    statement = f"SELECT *, array({tests}) AS passes FROM expressions ORDER BY face_id"
    from_spark = json.loads(emotionet("sql", statement, "--lake", made_up.location, "--format", "json").stdout)
    passes = [row.pop("passes") for row in from_spark]
    for i, options in enumerate(FIGURE_1):
        rows = json.loads(emotionet("query", *options.split(), "--lake", made_up.location, "--format", "json").stdout)
        expected = [row for row, passed in zip(from_spark, passes, strict=True) if passed[i]]
        assert sorted(rows, key=lambda row: row["face_id"]) == expected != [], options


@pytest.mark.parametrize(
    ("wanted", "faces"),
    [
        ({"emotions": ["happy"]}, ["smile-1", "smile-0"]),
        ({"emotions": ["happy", "neutral"]}, ["smile-1", "missing0-0", "smile-0"]),
        ({"aus": ["6", "12"]}, ["smile-0"]),
        ({"aus": ["12:C"]}, ["smile-0"]),
        ({"aus": ["12:C+"]}, ["smile-1", "smile-0"]),
        ({"aus": ["12", "6:0"]}, ["smile-1"]),
        ({"aus": ["4"]}, ["hostile-0"]),
        ({"aus": ["4:A+"]}, []),
        ({"concepts": ["anxiety"]}, ["smile-0", "smile-1"]),
        ({"concepts": ["Holiday"]}, ["smile-0", "smile-1"]),
        ({"concepts": ["gape"]}, ["hostile-0"]),
        ({"concepts": [KEYWORD]}, ["hostile-0"]),
        ({"concepts": ["anger", "fear"]}, []),
        ({"licences": ["cc by"]}, ["smile-0", "smile-1"]),
        ({"licences": ["cc0"]}, []),
        ({"crawls": ["two"]}, ["hostile-0"]),
        ({"aus": ["12"], "max_yaw": 30}, ["smile-0"]),
        ({"aus": ["12"], "min_size": 51}, ["smile-0"]),
    ],
    ids=str,
)
def test_each_filter_finds_its_faces_best_first(odd, wanted, faces):
    assert found(odd, **wanted) == faces


def test_rows_equal_the_view_however_they_are_split_up(odd, monkeypatch):
    monkeypatch.setattr(narrowing, "_FACES_AT_ONCE", 1)
    with matching(odd, Query()) as matches:
        rows = matches.rows().read_all().to_pylist()
    assert rows == duckdb_views.select(odd, "FROM expressions ORDER BY width DESC, face_id").to_pylist()


def test_the_top_third_is_of_all_detections_of_each_au(made_up):
    def third(au):
        ranked = f"SELECT face_id FROM expressions WHERE au{au} > 0 ORDER BY au{au}_likelihood DESC"
        faces = duckdb_views.select(made_up, ranked)["face_id"].to_pylist()
        return set(faces[: math.ceil(len(faces) / 3)])

    assert set(found(made_up, aus=["12"], top_third=True)) == third(12)
    expected = set(found(made_up, prototypes=["happy"])) & third(12) & third(25)
    assert set(found(made_up, prototypes=["happy"], top_third=True)) == expected != set()


@pytest.mark.parametrize(
    ("wanted", "faces"),
    [
        ({"aus": ["27"]}, ["grin"]),
        ({"aus": ["4:0"]}, ["closed", "faint", "grin"]),
        ({"aus": ["27:0"]}, ["closed", "faint", "fringe"]),
        ({"emotions": ["happy"]}, ["closed", "grin", "fringe", "faint"]),
        ({"emotions": ["happy"], "top_third": True}, ["closed", "grin"]),
        ({"basic_emotions": ["joy"], "hidden": ["none"]}, ["closed", "grin", "faint"]),
        ({"basic_emotions": ["joy"], "top_third": True}, ["closed", "grin"]),
        ({"prototypes": ["happy"]}, ["fringe", "grin"]),
        ({"hidden": ["brows", "Mouth"]}, ["fringe", "masked"]),
    ],
    ids=str,
)
def test_any_au_hidden_parts_and_learnt_emotions(covered, wanted, faces):
    assert found(covered, **wanted) == faces


def test_rows_and_the_table_carry_the_models_own_aus(emotionet, covered):
    rows = json.loads(emotionet("query", "--au", "27", "--lake", covered.location, "--format", "json").stdout)
    assert [(row["au27_prob"], row["au12_intensity"], row["concept_words"]) for row in rows] == [
        (0.9, 4.25, ["happiness"])
    ]
    table = emotionet("query", "--lake", covered.location).stdout
    assert "12D+25B+27 " in table
    assert "nose, mouth, chin" in table


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"aus": ["6"]}, r"lacks AU 6 \(cheek raiser\): it codes AU 1, 4, 12, 25, 27"),
        ({"aus": ["6:0"]}, "lacks AU 6"),
        ({"aus": ["16"]}, "lacks AU 16"),
        ({"emotions": ["happily surprised"]}, "lacks AU 2 .*, which happily surprised needs"),
        ({"emotions": ["sad"]}, "has not learnt how sad looks"),
        ({"prototypes": ["sad"]}, "lacks AU 15"),
    ],
    ids=str,
)
def test_a_question_that_the_model_cannot_answer_is_refused(covered, wanted, message):
    with pytest.raises(UserError, match=message):
        found(covered, **wanted)


def test_a_released_lake_answers_by_table_1_and_says_what_it_lacks():
    lake = Lake.open(ROOT / "tests/frozen/lake")
    assert found(lake, emotions=["happy"]) == found(lake, prototypes=["happy"]) != []
    assert found(lake, emotions=["happy"], top_third=True) == found(lake, prototypes=["happy"], top_third=True)
    for option, value in {"aus": "18", "hidden": "none", "basic_emotions": "happy"}.items():
        with pytest.raises(UserError, match="this lake's model"):
            found(lake, **{option: [value]})


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"concepts": ["anxeity"]}, "did you mean anxiety"),
        ({"concepts": ["holliday"]}, "did you mean holiday"),
        ({"concepts": ["'); DROP VIEW expressions; --"]}, "not a known concept"),
        ({"crawls": ["three"]}, "choose from one, two"),
        ({"licences": ["mit"]}, "choose from CC BY 4.0"),
        ({"top_third": True}, "needs an --au"),
        ({"max_yaw": math.nan}, "degrees from 0 to 180"),
    ],
    ids=str,
)
def test_a_wrong_query_gets_help(odd, wanted, message):
    with pytest.raises(UserError, match=message):
        found(odd, **wanted)


def test_a_lake_without_emotions_says_so_and_shows_none(emotionet, tmp_path):
    lake = odd_lake(tmp_path, "new_aus")
    with pytest.raises(UserError, match="--no-emotions"):
        found(lake, emotions=["happy"])
    header = emotionet("query", "--au", "12", "--lake", tmp_path).stdout.splitlines()[0]
    assert header.split() == ["posterior", "aus", "face_id", "url"]


def test_the_table_shows_the_best_and_the_count(emotionet, odd):
    lines = emotionet("query", "--au", "AU12", "--limit", "1", "--lake", odd.location).stdout.splitlines()
    assert lines[2].split()[:3] == ["0.950", "happy", "12E+25A"]
    assert lines[3:] == ["2 faces match: AU 12 (lip corner puller). Showing the first 1."]


def test_a_cell_that_starts_with_an_equals_sign_stays_text(emotionet, odd):
    text = emotionet("query", "--au", "1", "--format", "csv", "--lake", odd.location).stdout
    assert [row["author"] for row in csv.DictReader(io.StringIO(text))] == [f"'{AUTHOR}"]


def test_an_empty_lake_answers_every_command(emotionet, tmp_path):
    lake = Lake.open(tmp_path / "lake", create=True).location
    assert emotionet("query", "--emotion", "sad", "--lake", lake, "--gallery", tmp_path / "g.html").stdout[0] == "0"
    assert emotionet("query", "--concept", "joy", "--lake", lake, "--format", "json").stdout == "[]\n"
    assert emotionet("status", "--lake", lake, "--format", "json").stdout == "[]\n"
    assert emotionet("status", "--lake", lake).stdout.startswith("status")
    emotionet("report", "--lake", lake, "--out", tmp_path / "r.html")
    assert "Wrote 0 faces" in emotionet("export", "--lake", lake, "--out", tmp_path / "set").stderr


def test_query_never_imports_spark(odd):
    command = [sys.executable, "-X", "importtime", "-c", "from emotionet_jobs.cli import main; main()"]
    result = subprocess.run([*command, "query", "--concept", "joy", "--lake", odd.location], capture_output=True)
    assert b"2 faces match" in result.stdout
    assert b"duckdb" in result.stderr
    assert b"pyspark" not in result.stderr


def test_status_accounts_for_every_url_in_each_grouping(emotionet, odd):
    counts = json.loads(emotionet("status", "--lake", odd.location, "--format", "json").stdout)
    for by in ("stage", "crawl", "host"):
        assert sum(row["urls"] for row in counts if row["by"] == by) == 16
    assert {"by": "reason", "value": "exact copy", "status": "duplicate", "urls": 5} in counts
    table = emotionet("status", "--lake", odd.location, "--limit", "1").stdout
    assert ["5", "duplicate", "exact", "copy"] in [line.split() for line in table.splitlines()]
    assert "and 8 more" in table


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("SELEC 1", "Syntax error at or near 'SELEC'"),
        ("SELECT emotoin FROM expressions", r"`emotoin` cannot be resolved.*`emotion`"),
        ("SELECT * FROM faces", "Start with `expressions`"),
        ("SELECT int(url) FROM sightings", "cannot be cast"),
        ("INSERT OVERWRITE models SELECT * FROM models", "only reads"),
    ],
)
def test_bad_sql_gets_one_line(emotionet, odd, statement, message):
    with pytest.raises(UserError, match=message) as raised:
        emotionet("sql", statement, "--lake", odd.location)
    assert "\n" not in str(raised.value)


def test_sql_streams_many_partitions_in_order(emotionet, odd):
    text = emotionet("sql", "SELECT id FROM range(0, 30000, 1, 3);", "--lake", odd.location, "--format", "csv").stdout
    assert text.split() == ["id", *map(str, range(30000))]
