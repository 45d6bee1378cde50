"""The sweep: erases all that the tombstones cover, and every stored byte that no row points to."""

from collections.abc import Callable
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import appends, codings, duckdb_views, packs, pointers, runs
from emotionet_jobs.lake.appends import FORGOTTEN, TOMBSTONED
from emotionet_jobs.lake.commits import SET_ASIDE, Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.reviews import ledger
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import DOWNLOADS, GROWING

# The tables that have an `image_id` and lose an image's rows. Derived ones go first.
BY_IMAGE = ("reviews", "video_codings", "annotations", "duplicates", "images")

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
    for pack, kept in pointers.with_strays(lake):
        if kept:
            packs.keep_only(lake, pack, kept)
        else:
            lake.storage.delete(pack)
    with duckdb_views.connect(lake, ["sightings", "downloads", "tombstones"]) as connection:
        images, versions = (connection.sql(query).to_arrow_table() for query in (_IMAGES, _VERSIONS))
    backlog.drop(lake, versions)
    for table in BY_IMAGE:
        with ledger.lock(lake) if table == GROWING else nullcontext():  # coders do not wait for a run that is alone
            drop(lake, table, ["image_id"], lambda rows: pc.is_in(rows["image_id"], images["value"]))
    for name in codings.of_images(lake, set(images["value"].to_pylist())):
        lake.storage.delete(name)
    keys = _keys(versions)
    for name in lake.files("downloads"):
        rows = lake.read(name, ["url", "version", "status"])
        gone = pc.and_(pc.is_in(_keys(rows), keys), pc.not_equal(rows["status"], Status.FORGOTTEN.value))
        if pc.any(gone).as_py():
            pairs = zip(lake.read(name).to_pylist(), gone.to_pylist(), strict=True)
            lake.rewrite(name, pa.Table.from_pylist([row | FORGOTTEN if go else row for row, go in pairs], DOWNLOADS))
    unrequested = [row | FORGOTTEN for row in versions.filter(pc.invert(versions["requested"])).to_pylist()]
    appends.commit_downloads(lake, pa.Table.from_pylist(unrequested, DOWNLOADS))
    for table in ("study", "sightings"):
        drop(lake, table, ["url", "version"], lambda rows: pc.is_in(_keys(rows), keys))


def _keys(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["version"], rows["url"], " ", null_handling="replace")


def drop(lake: Lake, table: str, columns: list[str], is_gone: Callable[[pa.Table], pa.ChunkedArray]) -> None:
    """Remove the rows that `is_gone` picks by these columns. The run must be alone in the lake."""
    for name in lake.files(table):
        if pc.any(gone := is_gone(lake.read(name, columns))).as_py():
            lake.rewrite(name, lake.read(name).filter(pc.invert(gone)))
