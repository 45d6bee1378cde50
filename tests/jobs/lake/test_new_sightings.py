"""Which sightings are new."""

import pyarrow as pa

from emotionet_jobs.lake import appends, duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl.sightings import OFFERED
from emotionet_schemas.statuses import EXPLICIT

OLD = [{"url": "known"}, {"url": "flagged later"}, {"url": "flagged", "screened": EXPLICIT}, {"url": "flagged aside"}]
FLAG = {"screened": EXPLICIT, "only_a_flag": True, "keyword": None}
# Each row that is offered, with the keyword, author and flag that are stored for it, if it is.
CASES = [
    ({"url": "known"}, None),
    ({"url": "known", "keyword": "fear"}, ("fear", "Ed", None)),
    ({"url": "twice"}, ("joy", "Ed", None)),
    ({"url": "twice", "author": "Second"}, None),
    ({"url": "clean, then flagged"}, None),
    ({"url": "clean, then flagged", "screened": EXPLICIT}, ("joy", "Ed", EXPLICIT)),
    ({"url": "flagged later", "screened": EXPLICIT}, ("joy", "Ed", EXPLICIT)),
    ({"url": "flagged", "screened": EXPLICIT}, None),
    ({"url": "flagged"}, None),
    ({"url": "flagged aside"} | FLAG, (None, "Ed", EXPLICIT)),
    ({"url": "twice"} | FLAG, (None, "Ed", EXPLICIT)),
    ({"url": "never asked for"} | FLAG, None),
    ({"url": "overwritten", "version": "1"}, None),
    ({"url": "overwritten", "version": "2"}, ("joy", "Ed", None)),
    ({"url": "barred", "version": "1"}, (None, None, None)),
    ({"url": "barred", "version": "1", "keyword": "fear"}, None),
    ({"url": "HTTPS://me@Img.Example.ORG.:8443/b"}, (None, None, None)),
    ({"url": "http://[fd00::1]:80/b"}, (None, None, None)),
    ({"url": "http://notexample.org/?from=a.example.org"}, ("joy", "Ed", None)),
    ({"url": "http://example.org@other.test"}, ("joy", "Ed", None)),
]


def offered(rows):
    usual = {"version": "", "source": "list", "keyword": "joy", "author": "Ed", "only_a_flag": False}
    return pa.Table.from_pylist([usual | row for row in rows], OFFERED)


def test_only_new_sightings_are_stored(tmp_path):
    given = offered(row | {"crawl_id": "new"} for row, _ in CASES)
    with runs.writing(Lake.open(tmp_path, create=True)) as lake:
        appends.commit_sightings(lake, offered(OLD))
        lake.publish("downloads", 0, pa.table({"url": ["overwritten"], "version": ["1"], "status": ["forgotten"]}))
        barred = {"kind": ["url", "domain", "domain"], "value": ["barred", "example.org", "[fd00::1]"]}
        lake.publish("tombstones", 0, pa.table(barred))
        appends.commit_sightings(lake, given)
        assert appends.commit_sightings(lake, given) == 0
    stored = duckdb_views.select(lake, "SELECT url, keyword, author, screened FROM sightings WHERE crawl_id = 'new'")
    expected = [(row["url"], *kept) for row, kept in CASES if kept]
    assert sorted((tuple(row.values()) for row in stored.to_pylist()), key=str) == sorted(expected, key=str)
