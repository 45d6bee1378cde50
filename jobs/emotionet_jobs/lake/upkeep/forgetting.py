"""The sweep: erases all that the tombstones cover, and every stored byte that no row points to."""

import itertools
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import appends, codings, duckdb_views, packs, pointers, runs
from emotionet_jobs.lake.appends import TOMBSTONED
from emotionet_jobs.lake.commits import SET_ASIDE, Lake
from emotionet_jobs.lake.crawls import backlog, journal
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.lake.upkeep import rewriting
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import GROWING

# The tables that have an `image_id` and lose an image's rows. Derived ones go first.
BY_IMAGE = ("reviews", "video_codings", "annotations", "duplicates", "images")

_PACKS_AT_ONCE = 16
_IMAGES = "SELECT value FROM tombstones WHERE kind = 'image'"
# A file that was overwritten has a version for each content, and only those of a forgotten image go.
_VERSIONS = f"""
    WITH seen AS (SELECT url, version, crawl_id FROM downloads UNION ALL SELECT url, version, crawl_id FROM sightings),
    gone AS (
        SELECT url, version FROM downloads WHERE status = '{Status.FORGOTTEN}' OR image_id IN ({_IMAGES})
        UNION SELECT url, version FROM seen WHERE url IN ({TOMBSTONED.format(rows="seen")})
    )
    SELECT url, version, min(crawl_id) AS crawl_id,
        (url, version) IN (SELECT (url, version) FROM downloads) AS requested
    FROM seen SEMI JOIN gone USING (url, version) GROUP BY url, version ORDER BY url, version
"""
_HAS_EVIDENCE = f"""
    SELECT image_id FROM (SELECT image_id FROM downloads WHERE image_id IN ({_IMAGES}))
    ANTI JOIN (SELECT image_id FROM images WHERE status <> '{Status.FACES}') USING (image_id) LIMIT 1
"""


def may_have_copies(lake: Lake) -> bool:
    """Tell whether an image that is about to be erased could still give away a near copy of itself."""
    return bool(duckdb_views.select(lake, _HAS_EVIDENCE, ["downloads", "images", "tombstones"]).num_rows)


def sweep(lake: Lake) -> None:
    """Erase. The run must be alone in the lake. The tombstones alone say what goes, so a crash loses no trail."""
    runs.tidy_dead(lake)
    lake.storage.delete_folder(SET_ASIDE)
    _erase_bytes(lake)
    with duckdb_views.connect(lake, ["sightings", "downloads", "tombstones"]) as connection:
        images, versions = (connection.sql(query).to_arrow_table() for query in (_IMAGES, _VERSIONS))
    backlog.drop(lake, versions)
    for run in runs.names(lake):
        journal.drop_secrets(lake, run, versions["url"])
    for table in BY_IMAGE:
        with ledger.lock(lake) if table == GROWING else nullcontext():  # coders do not wait for a run that is alone
            rewriting.drop(lake, table, ["image_id"], lambda rows: pc.is_in(rows["image_id"], images["value"]))
    for name in codings.of_images(lake, set(images["value"].to_pylist())):
        lake.storage.delete(name)
    keys = _keys(versions)

    def is_due(rows: pa.Table) -> pa.ChunkedArray:
        return pc.and_(pc.is_in(_keys(rows), keys), pc.not_equal(rows["status"], Status.FORGOTTEN.value))

    rewriting.change(lake, "downloads", ["url", "version", "status"], is_due, appends.as_forgotten)
    unrequested = versions.filter(pc.invert(versions["requested"]))
    appends.commit_downloads(lake, appends.as_forgotten(unrequested, pc.invert(unrequested["requested"])))
    for table in ("study", "sightings"):
        rewriting.drop(lake, table, ["url", "version"], lambda rows: pc.is_in(_keys(rows), keys))


def _erase_bytes(lake: Lake) -> None:
    def erase(stray: tuple[str, list[tuple[int, int]]]) -> None:
        if stray[1]:
            packs.keep_only(lake, *stray)
        else:
            lake.storage.delete(stray[0])

    with pointers.with_strays(lake) as (count, strays), progress.bar("Erasing from packs", count) as update:
        for done in range(0, count, _PACKS_AT_ONCE):
            update(done)
            rewriting.in_threads(erase, list(itertools.islice(strays, _PACKS_AT_ONCE)))


def _keys(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["version"], rows["url"], " ", null_handling="replace")
