"""Matches the captions of URL lists to concepts. Spark reads a large list, and none of it reaches the driver."""

import hashlib
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_crawler.sources.url_lists import CHUNK_BYTES, hit_in
from emotionet_crawler.vocabulary.captions import Matcher
from emotionet_jobs.lake import appends, duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import searches, sightings
from emotionet_jobs.stages.crawl.list_files import Part, is_remote, name_of, parts_of, state_of
from emotionet_jobs.terminal import progress
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FORMAT_VERSION, SIGHTINGS, TABLES

SMALL_BYTES = 4 << 20  # so little is read sooner than a Spark job starts
_MOST_HELD_BYTES = 48 << 20  # of sightings, by the driver or for one row group
_FILES_DESCRIBED = 10
# How much input makes one file of sightings. A shard is nearly all pixels.
_BYTES_A_FILE = {sightings.LIST: 128 << 20, sightings.WAT: 1 << 30, sightings.SHARD: 16 << 30}
_ROWS_A_GROUP = 100_000
_ROWS_A_CACHED_BATCH = 1000  # the JVM holds it whole, however long its captions are
_STAGED = pa.schema([("name", pa.string()), ("rows", pa.int64())])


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
        read = duckdb_views.select(lake, "SELECT cursor FROM searches WHERE keyword IS NULL", ["searches"])[
            "cursor"
        ].to_pylist()
        unread = [part for part in parts if stamps[part.path] not in read]
        added = _commit_many(spark, lake, unread, selection) if unread else 0
        if next(sightings.secrets(lake), None) is None:  # or else a rerun needs them
            step = {"status": "exhausted", "crawl_id": selection.crawl_id}
            steps = [{"source": Part(f).source, "endpoint": _uri(f), "cursor": stamps[f]} | step for f in files]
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


def _uri(file: Path) -> str:
    return name_of(file) if is_remote(file) else file.as_uri()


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
    sizes = {part.path: state_of(part.path)[0] / _BYTES_A_FILE[part.source] for part in parts}
    progress.say("Reading the lists on Spark")
    spark.conf.set("spark.sql.inMemoryColumnarStorage.batchSize", _ROWS_A_CACHED_BATCH)
    given = _matches(spark, lake, parts, selection).persist(StorageLevel.DISK_ONLY)  # the query reads it several times
    try:
        given.count()
        with runs.step(lake):
            return _commit_new(lake, given, max(1, math.ceil(sum(sizes.values()))))
    finally:
        given.unpersist()


def _matches(spark: SparkSession, lake: Lake, parts: Sequence[Part], selection: Selection) -> DataFrame:
    def read(number: int) -> Iterator[pa.RecordBatch]:
        for rows in selection.sightings(lake, parts[number]):
            position = pc.add(rows["rank"].cast(pa.int64()), number << 32)
            yield from rows.append_column("position", position).to_batches()

    return _read_in_tasks(spark, len(parts), len(parts), read, sightings.OFFERED.append(pa.field("position", "int64")))


def _commit_new(lake: Lake, given: DataFrame, files: int) -> int:
    spark, added = given.sparkSession, 0
    while True:
        names = {table: lake.files(table) for table in appends.NEW_SIGHTINGS_READS}
        tables = {table: _columns(spark, lake, table, names[table]) for table in names} | {"given": given}
        named = ", ".join(f"{name} AS (SELECT * FROM {{{name}}})" for name in tables)
        fresh = spark.sql(f"WITH {named} SELECT * FROM ({appends.NEW_SIGHTINGS})", None, **tables)
        fresh = fresh.drop("position").repartition(files, "url")
        staged = fresh.mapInArrow(lambda batches: _stage(lake, batches), from_arrow_schema(_STAGED)).collect()
        for number, (name, rows) in enumerate(staged, len(names["sightings"])):
            if not lake.storage.create(name, lake.file("sightings", number)):
                break  # another run added sightings, which the rest must be checked against
            added += rows
        else:
            return added


def _columns(spark: SparkSession, lake: Lake, table: str, files: Sequence[str]) -> DataFrame:
    """Return what the query needs of a table. Python reads it, since the JVM cannot reach S3 without more jars."""
    schema = pa.schema(map(TABLES[table].field, appends.NEW_SIGHTINGS_READS[table]))

    def read(number: int) -> Iterator[pa.RecordBatch]:
        yield from lake.read(files[number], schema.names).select(schema.names).to_batches(_ROWS_A_GROUP)

    if not files:
        return spark.createDataFrame(schema.empty_table())
    return _read_in_tasks(spark, len(files), min(len(files), spark.sparkContext.defaultParallelism), read, schema)


def _read_in_tasks(
    spark: SparkSession, count: int, tasks: int, read: Callable[[int], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    def run(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            yield from read(number)

    return spark.range(count, numPartitions=tasks).mapInArrow(run, from_arrow_schema(schema))


def _stage(lake: Lake, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Write a partition as one file that is ready to publish, and yield its name."""
    name, count, group = f"{lake.staging}/{uuid.uuid4().hex}", 0, SIGHTINGS.empty_table()
    with (
        lake.storage.write(name) as file,
        pq.ParquetWriter(file, SIGHTINGS, compression="zstd", write_page_checksum=True) as writer,
    ):
        for batch in batches:
            group, count = pa.concat_tables([group, pa.table(batch).cast(SIGHTINGS)]), count + len(batch)
            if len(group) >= _ROWS_A_GROUP or group.nbytes > _MOST_HELD_BYTES:
                writer.write_table(group)
                group = SIGHTINGS.empty_table()
        if len(group):
            writer.write_table(group)
    if count:
        yield pa.RecordBatch.from_pylist([{"name": name, "rows": count}], _STAGED)
