"""`check --repair` and `--redetect`: rebuild what can be derived, and fetch again what can be fetched."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from emotionet_crawler.settings import WebSettings
from emotionet_crawler.urls import host_of
from emotionet_jobs.lake import chores, duckdb_views, migration, models, numbering, packs, runs
from emotionet_jobs.lake.commits import INDEX, SET_ASIDE, Damaged, Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.upkeep import integrity
from emotionet_jobs.lake.upkeep.integrity import Commit
from emotionet_jobs.stages import originals, rebuild
from emotionet_jobs.stages.crawl.web import alone_on_the_web
from emotionet_jobs.stages.job import Job
from emotionet_jobs.stages.pipeline import Pipeline
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import DOWNLOADS, TABLES, numbered
from emotionet_udf.recognition.model import Model

# What goes with a file of a table that nothing can be derived from, and what the user can do about it.
_LOSSES = {
    "concepts": "some concepts, which the next crawl adds again",
    "searches": "how far some searches had come, so the next crawl asks again",
    "sightings": "the keywords and credits of some images: run their crawls again",
    "study": "some files' participants, conditions, --fps and --baseline: run them again as before",
    "downloads": "the record of some attempts, which the next run makes again",
    "reviews": "some reviews: give their spreadsheets to `emotionet review` again, or restore the file from a backup",
    "choices": "a choice of model or of --no-emotions: the lake keeps to what its views show",
    "tombstones": "some tombstones: what was forgotten is still gone, but repeat `forget` to keep it out",
}
_UNSETTLED = """
    SELECT i.image_id, url, i.crawl_id, s.version FROM batch i JOIN sightings s USING (url)
    ANTI JOIN (SELECT url, version FROM downloads WHERE transient IS NOT TRUE) d USING (url, version)
    QUALIFY row_number() OVER (PARTITION BY i.image_id ORDER BY s.seen_at) = 1 ORDER BY position
"""


def repair(lake: Lake, settings: WebSettings, master: str | None = None) -> list[str]:
    """Mend a lake, and return what is lost for good. What a further check still finds is lost too."""
    with runs.present(lake) as lake:
        job = Pipeline(lake, master)
        with alone_on_the_web(lake), runs.alone(lake, damaged=True):
            lake.storage.delete_folder(INDEX)
            found = integrity.damaged_commits(lake)
            for name in found.codings:  # the video is then coded again
                lake.storage.delete(name)
            lost = list(_replace_commits(lake, found.commits))
            migration.migrate(lake)
            runs.empty_journals(lake)
            lost += _mend_bytes(job, settings)
    with runs.writing(lake) as lake, suppress(Damaged):  # the model is lost, which a check says
        job = Pipeline(lake, master)
        job.finish_chores()
        job.annotate()
        _index(job)
    return lost


def reindex(lake: Lake, master: str | None = None) -> None:
    """Make all of a whole lake's indexes again."""
    with runs.writing(lake) as lake:
        with runs.alone(lake):
            lake.storage.delete_folder(INDEX)
        _index(Pipeline(lake, master))


def _index(job: Pipeline) -> None:
    job.index()
    for kind in (backlog.FILES, backlog.WEB):
        backlog.catch_up(job.lake, kind)


def redetect(job: Pipeline, detector: str, settings: WebSettings) -> None:
    """Find the faces again in every image that was not filtered by today's form of this detector."""
    lake, without = job.lake, 0
    with alone_on_the_web(lake), runs.alone(lake):
        numbers = lake.numbers("images")
        for number in numbers:
            if images := rebuild.outdated(lake, number, detector):
                progress.say(f"Finding faces again in batch {number + 1:,} of {len(numbers):,}")
                without += len(originals.restore(job, images, settings))
                rebuild.refilter(job, number, images, detector)
    job.finish_chores()
    if without:
        progress.say(f"{without:,} images keep their faces, as their originals are gone and could not be fetched again")


def _replace_commits(lake: Lake, commits: list[Commit]) -> Iterator[str]:
    """Put a readable file in the place of each, and yield what cannot be made again."""
    # Until the last is in place, a hole or an unreadable file keeps other runs from removing bytes that seem loose.
    for table, number, model_id in sorted(commits, key=lambda commit: (commit[0] == "downloads", commit[1])):
        name = lake.file(table, number, model_id)
        if table in numbering.UPSTREAM:
            rebuild.begin(lake, number)
        elif lake.storage.exists(name):
            lake.storage.make_folder(SET_ASIDE)
            lake.publish_file(f"{SET_ASIDE}/{name.replace('/', '-')}", lake.storage.read(name))
        rows = TABLES[table].empty_table()
        lake.rewrite(name, _salvaged(lake, number, commits) if table == "downloads" else rows)
        if table in _LOSSES:
            yield f"{name}: {_LOSSES[table]}"
    if models.chosen(lake) is None or any(table == "choices" for table, _, _ in commits):
        models.recover_choice(lake)


def _salvaged(lake: Lake, number: int, damaged: list[Commit]) -> pa.Table:
    """Return the downloads that a batch's `images` tell of, with their bytes if some pack still holds them."""
    if number not in lake.listing("images").get(None, ()):
        return DOWNLOADS.empty_table()
    batch = numbered(lake.read(lake.file("images", number), ["image_id", "url", "crawl_id"]))
    others = [n for n in sorted(lake.listing("downloads").get(None, ())) if ("downloads", n, None) not in damaged]
    with duckdb_views.connect(lake, ["sightings"]) as connection:
        duckdb_views.register(connection, lake, "downloads", [lake.file("downloads", n) for n in others])
        rows = connection.register("batch", batch).sql(_UNSETTLED).to_arrow_table().to_pylist()
    wanted = {row["image_id"] for row in rows}
    stored = (member for pack in packs.sizes(lake, [packs.ORIGINALS]) for member in packs.members(lake, pack))
    places = {name: pointer for name, pointer in stored if name in wanted}
    fetched = {"status": Status.FETCHED, "attempt": 1, "transient": False}
    rows = [row | fetched | {"host": host_of(row["url"]), **places.get(row["image_id"], {})} for row in rows]
    return pa.Table.from_pylist(rows, DOWNLOADS)


def _mend_bytes(job: Job, settings: WebSettings) -> Iterator[str]:
    lake = job.lake
    if (model_id := models.chosen(lake)) and models.file_of((shipped := Model.load()).id) == models.file_of(model_id):
        models.store(lake, shipped)
    found = integrity.examine(lake)
    if found.unswept or found.originals:
        chores.add(lake, chores.SWEEP)  # which also removes the damaged bytes
    needed = {image for images in found.crops.values() for image in images}
    gone = originals.restore(job, found.originals | needed, settings)
    for number, images in sorted(found.crops.items()):
        rows = lake.read(lake.file("images", number), ["image_id", "detector"]).to_pylist()
        used = {row["image_id"]: (row["detector"] or "").partition("/")[0] for row in rows}
        by_detector = defaultdict(set)
        for image in images:
            by_detector[used.get(image) or models.detector(lake)].add(image)
        for detector, some in by_detector.items():
            rebuild.refilter(job, number, some, detector)
    if found.stale:
        rebuild.begin(lake, min(found.stale))
    given = pa.table({"image_id": pa.array(gone, pa.string())})
    query = "SELECT image_id, min(url) AS url FROM given LEFT JOIN downloads USING (image_id) GROUP BY 1 ORDER BY 1"
    for row in duckdb_views.select(lake, query, ["downloads"], given=given).to_pylist():
        what = "original and crops" if row["image_id"] in needed else "original"
        yield f"the {what} of image {row['image_id']}, which {row['url']} no longer gives"
