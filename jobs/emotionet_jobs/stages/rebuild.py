"""Filters images again, and brings what is derived from them back in line. The run must be alone in the lake."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import batches, chores, duckdb_views, models
from emotionet_jobs.lake.batches import NO_ORIGINAL
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.stages import filter
from emotionet_jobs.stages.job import Job
from emotionet_schemas.tables import IMAGES, conformed
from emotionet_schemas.views import AUS_ONLY


def begin(lake: Lake, number: int) -> None:
    """Note that the batches from this one on must be rebuilt."""
    chores.add(lake, f"{chores.REBUILD}{number}")
    chores.add(lake, chores.SWEEP)  # for the crops that are replaced


def refilter(job: Job, number: int, images: Collection[str], detector: str) -> None:
    """Replace these images' rows in one batch. An image without an intact original keeps the row that it has."""
    lake, name = job.lake, job.lake.file("images", number)
    old, content = lake.read(name), filter.new_content(lake, number)
    wanted = content.filter(pc.is_in(content["image_id"], pa.array(images, pa.string())))
    new = filter.find_faces(job.spark, lake, wanted, detector).to_pylist()
    rows = {row["image_id"]: row for row in old.to_pylist()}
    changed = {row["image_id"]: row for row in new if row["detail"] != NO_ORIGINAL or row["image_id"] not in rows}
    if changed:
        rows |= changed
        order = dict.fromkeys([*content["image_id"].to_pylist(), *rows])  # earlier images take precedence as copies
        begin(lake, number)
        lake.rewrite(name, pa.Table.from_pylist([rows[image] for image in order if image in rows], IMAGES))


def outdated(lake: Lake, number: int, detector: str) -> list[str]:
    """Return the images of a batch that another detector, or an earlier generation of this one, has filtered."""
    rows = lake.read(lake.file("images", number), ["image_id", "detector"]).to_pylist()
    return [row["image_id"] for row in rows if row["detector"] != filter.stamp(detector)]


def finish(job: Job) -> None:
    """Deduplicate and annotate again from the first batch that `begin` has noted."""
    lake = job.lake
    if not (notes := [chore for chore in chores.pending(lake) if chore.startswith(chores.REBUILD)]):
        return
    query = "SELECT image_id FROM images SEMI JOIN given USING (detail)"
    unknown = duckdb_views.select(lake, query, ["images"], given=pa.table({"detail": [NO_ORIGINAL]}))["image_id"]
    first = min(int(note.removeprefix(chores.REBUILD)) for note in notes)
    for number in range(first, lake.count("duplicates")):
        _dedup_again(job, number, set(unknown.to_pylist()))
        for model_id, numbers in lake.listing("annotations").items():
            if model_id and number in numbers:
                _annotate_again(job, number, model_id)
        chores.add(lake, note := f"{chores.REBUILD}{number + 1}")
        for done in set(notes) - {note}:
            chores.finish(lake, done)
        notes = [note]
    for note in notes:
        chores.finish(lake, note)


def _dedup_again(job: Job, number: int, unknown: set[str]) -> None:
    lake, name = job.lake, job.lake.file("duplicates", number)
    old = lake.read(name).to_pylist()
    rows = {row["image_id"]: row for row in job.duplicates_in(number).to_pylist()}
    # A pair that can no longer be compared keeps its verdict.
    blind = unknown | job.damaged
    rows |= {row["image_id"]: row for row in old if not blind.isdisjoint((row["image_id"], row["duplicate_of"]))}
    if (new := [rows[image] for image in sorted(rows)]) != old:
        lake.rewrite(name, pa.Table.from_pylist(new))


def _annotate_again(job: Job, number: int, model_id: str) -> None:
    """Keep the rows that were made from the very crops that the batch has now, and add the others."""
    lake, name = job.lake, job.lake.file("annotations", number, model_id)
    old, faces, known = lake.read(name), batches.kept_faces(lake, number), batches.examined_images(lake, number)
    have, want = batches.face_keys(old), batches.face_keys(faces)
    had, wanted = set(have), set(want)
    kept = old.filter(pa.array([key in wanted or key[0] not in known for key in have], pa.bool_()))
    lacking = faces.filter(pa.array([key not in had for key in want], pa.bool_()))
    if lacking.num_rows and not _may_annotate(lake, model_id):
        for later in reversed(lake.numbers("annotations", model_id)[number:]):  # it catches up if it is chosen again
            lake.unindex(lake.file("annotations", later, model_id))
            lake.storage.delete(lake.file("annotations", later, model_id))
    elif lacking.num_rows:
        new = job.annotator(model_id).annotate(lacking, job.damaged)
        rows = pa.concat_tables([conformed(kept, new.schema), new])
        lake.rewrite(name, rows.take(pc.sort_indices(pc.index_in(rows["face_id"], faces["face_id"]))))
    elif kept.num_rows < old.num_rows:
        lake.rewrite(name, kept)


def _may_annotate(lake: Lake, model_id: str) -> bool:
    """A model that is no longer chosen must not store emotions against the user's choice, and may have been lost."""
    chosen = models.chosen(lake) or model_id
    if chosen != model_id:
        try:
            models.load(lake, model_id)
        except Damaged:
            return False
    return model_id.endswith(AUS_ONLY) or not chosen.endswith(AUS_ONLY)
