"""Matches the captions of URL lists to concepts. Spark reads a large list, and none of it reaches the driver."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_crawler.sources.url_lists import CHUNK_BYTES, hit_in
from emotionet_crawler.vocabulary.captions import Matcher
from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.lake import appends, duckdb_views, runs
from emotionet_jobs.lake.commits import Lake, parquet_bytes
from emotionet_jobs.lake.crawls import slices
from emotionet_jobs.lake.crawls.slices import Slice
from emotionet_jobs.stages.crawl import searches, sightings
from emotionet_jobs.stages.crawl.list_files import Part, name_of, parts_of, state_of
from emotionet_jobs.terminal import progress
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FORMAT_VERSION

SMALL_BYTES = 4 << 20  # so little is read sooner than a Spark job starts
_MOST_HELD_BYTES = 48 << 20  # of sightings, by the driver
_FILES_DESCRIBED = 10
# How much input makes one partition. A shard is nearly all pixels.
_BYTES_A_PARTITION = {sightings.LIST: 2 << 20, sightings.WAT: 16 << 20, sightings.SHARD: 256 << 20}
_LEAST_PARTITIONS, _MOST_PARTITIONS = 16, 1024
_BYTES_A_COMMIT = 96 << 20  # in memory
_DEALT = sightings.OFFERED.append(pa.field("part", pa.int32()))
_STAMPS = "SELECT cursor FROM searches WHERE keyword IS NULL"


@dataclass(frozen=True)
class Selection:
    """Which rows of a list become sightings."""

    keywords: dict[str, list[str]]
    only_matches: bool
    crawl_id: str

    def sightings(self, lake: Lake, part: Part) -> Iterator[pa.Table]:
        matcher, found = Matcher(self.keywords), sightings.Sightings(lake, part.source, self.crawl_id)
        for batch in part.batches():
            names = batch.schema.names
            has_captions = "caption" in names
            if self.only_matches and not has_captions:
                raise UserError(
                    f"{name_of(part.path)} has no captions to match to a concept: leave --concept out to take it all"
                )
            marks = matcher.candidates(batch["caption"]) if has_captions else pa.repeat(False, len(batch))
            batch = batch.append_column("may_match", marks)
            if self.only_matches:  # a flag counts whatever its caption, since another row may ask for its URL
                batch = batch.filter(pc.or_(marks, batch["screened"].is_valid()) if "screened" in names else marks)
            for row in batch.to_pylist():
                words: sightings.Words = [*matcher.matches(row["caption"])] if row["may_match"] else []
                words = words if words or self.only_matches else [(None, None)]
                if (words or row.get("screened")) and (hit := hit_in(row)):
                    found.add(hit, row["rank"], words)
                if found.size > CHUNK_BYTES:  # a caption is stored once for each of its concepts
                    yield found.take()
            yield found.take()


def read_lists(spark: SparkSession, lake: Lake, files: Sequence[Path], selection: Selection) -> None:
    """Commit the sightings of these files that the lake lacks."""
    parts = [part for file in files for part in parts_of(file)]
    _say_columns([file for file in files if Part(file).source == sightings.LIST])
    size = sum(state_of(file)[0] for file in files)
    rows = _few_rows(lake, parts, selection) if size <= SMALL_BYTES else None
    if rows is not None:
        with runs.step(lake):
            added = appends.commit_sightings(lake, rows)
    else:
        # A large list is remembered, so that a rerun need not read it again.
        stamps = {file: _stamp(file, selection) for file in files}
        read = set(duckdb_views.select(lake, _STAMPS, ["searches"])["cursor"].to_pylist())
        unread = [part for part in parts if stamps[part.path] not in read]
        added = _commit_many(spark, lake, unread, selection) if unread else 0
        if not sightings.secret_files(lake):  # or else a rerun needs them
            step = {"status": "exhausted", "crawl_id": selection.crawl_id}
            steps = [{"source": Part(f).source, "endpoint": f.as_uri(), "cursor": stamps[f]} | step for f in files]
            appends.commit_searches(lake, searches.as_rows(steps))
    progress.say(f"The lists gave {added:,} new sightings")


def _say_columns(files: Sequence[Path]) -> None:
    """Tell which columns are taken for what, once for all the files that agree."""
    choices: dict[str, Path] = {}
    for file in files[:_FILES_DESCRIBED]:
        for batch in itertools.islice(Part(file).batches(), 1):
            choices.setdefault(batch.schema.metadata[b"columns"].decode(), file)
    for choice, file in choices.items():
        progress.say(f"{name_of(file)}: {choice}")


def _stamp(file: Path, selection: Selection) -> str:
    state = (FORMAT_VERSION, str(file), state_of(file), selection.keywords, selection.only_matches)
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:32]


def _few_rows(lake: Lake, parts: Sequence[Part], selection: Selection) -> pa.Table | None:
    """Return all the sightings, or None if compression hid that they are many."""
    rows = sightings.OFFERED.empty_table()
    for part in parts:
        for more in selection.sightings(lake, part):
            rows = pa.concat_tables([rows, more])
            if rows.nbytes > _MOST_HELD_BYTES:
                return None
    return rows


def _commit_many(spark: SparkSession, lake: Lake, parts: Sequence[Part], selection: Selection) -> int:
    """Deal the sightings into partitions by the hash of their URL, and commit what is new of those."""
    sizes = {part.path: state_of(part.path)[0] / _BYTES_A_PARTITION[part.source] for part in parts}
    count, added = min(_MOST_PARTITIONS, max(_LEAST_PARTITIONS, math.ceil(sum(sizes.values())))), 0
    # The partitions share no URL, and no other run may crawl the web, so only what is there now can clash.
    stop = lake.count("sightings")
    with slices.scratch(lake) as folder:
        scatter = partial(_scatter, lake, selection, folder, count)
        partitions = slices.partitions(tasks.each(spark, scatter, list(enumerate(parts)), "Reading lists"), count)
        weighed = ((some, sum(each.size for each in some)) for some in partitions if some)
        files = [list(itertools.chain(*group)) for group in slices.grouped(weighed, _BYTES_A_COMMIT)]
        while files:  # a step for each round of the cluster, so that `forget` need not wait for all
            slots = session.slots(spark)
            with runs.step(lake):
                for staged, rows in tasks.each(spark, partial(_stage, lake, stop), files[:slots], "Adding sightings"):
                    if rows:
                        _publish(lake, staged)
                    added += rows
            files = files[slots:]
    return added


def _scatter(
    lake: Lake, selection: Selection, folder: str, count: int, part: tuple[int, Part]
) -> list[tuple[int, Slice]]:
    number, found = pa.scalar(part[0], pa.int32()), selection.sightings(lake, part[1])
    return slices.scatter(
        lake, folder, count, (pa.table([*rows, pa.repeat(number, len(rows))], _DEALT) for rows in found)
    )


def _stage(lake: Lake, stop: int, given: list[Slice]) -> tuple[str, int]:
    """Write the new sightings as a file that is ready to publish. Return its name, and how many they are."""
    offered = slices.read(lake, given, _DEALT).sort_by([("part", "ascending"), ("rank", "ascending")])
    name, rows = lake.staged_name(), appends.new_sightings(lake, offered, stop)
    if len(rows):
        with lake.storage.write(name) as file:
            file.write(parquet_bytes("sightings", rows))
    return name, len(rows)


def _publish(lake: Lake, staged: str) -> None:
    """Commit a file of sightings under the next number, which a run on folders may take meanwhile."""
    data = lake.storage.read(staged)
    while not lake.publish_file(lake.file("sightings", lake.count("sightings")), data):
        pass
    lake.storage.delete(staged)
