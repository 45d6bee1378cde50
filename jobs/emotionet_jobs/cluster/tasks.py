"""Runs a bounded batch of thin rows through Python on Spark. Pixels never pass through the JVM."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_jobs.terminal import progress
from emotionet_schemas.tables import numbered

Row = dict[str, Any]
RowMap = Callable[[Iterator[Row]], Iterator[Row]]

_POLL_SECONDS = 1.0


def apply(
    spark: SparkSession, rows: pa.Table, function: RowMap, schema: pa.Schema, label: str, per_task: int
) -> pa.Table:
    """Run a generator that yields one row for each that it takes, and return the results in the rows' order."""
    if not rows.num_rows:
        return schema.empty_table()

    def keeping_positions(taken: Iterator[Row]) -> Iterator[Row]:
        inputs = sorted(taken, key=lambda row: row["position"])  # packs are then read from front to back
        for row, result in zip(inputs, function(iter(inputs)), strict=True):
            yield result | {"position": row["position"]}

    frame = distribute(spark, numbered(rows), per_task)
    mapped = map_rows(frame, keeping_positions, schema.append(pa.field("position", pa.int64())))
    return collect(mapped, label, rows.num_rows).sort_by("position").drop_columns("position")


def apply_udf(
    spark: SparkSession, rows: pa.Table, udf: Callable[[Column], Column], label: str, per_task: int
) -> pa.Table:
    """Run a UDF from a struct of the rows' columns to another, and return its fields in the rows' order."""
    frame = distribute(spark, numbered(rows), per_task)
    results = frame.select("position", udf(F.struct(*rows.column_names)).alias("result")).select("position", "result.*")
    return collect(results, label, rows.num_rows).sort_by("position").drop_columns("position")


def over_range(
    spark: SparkSession,
    count: int,
    function: Callable[[Iterator[int]], Iterator[pa.RecordBatch]],
    schema: pa.Schema,
    label: str,
    per_task: int,
) -> pa.Table:
    """Run a generator on runs of the numbers below `count`, and return what it yields in order. Nothing is shuffled."""
    cores = spark.sparkContext.defaultParallelism
    numbers = spark.range(count, numPartitions=min(count, cores * math.ceil(count / per_task / cores)))

    def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return function(number for batch in batches for number in batch["id"].to_pylist())

    return collect(numbers.mapInArrow(run, from_arrow_schema(schema)), label, count).cast(schema)


def distribute(spark: SparkSession, rows: pa.Table, per_task: int) -> DataFrame:
    """Spread rows evenly over tasks of about `per_task` rows at most, which fill whole rounds of the cores."""
    cores = spark.sparkContext.defaultParallelism
    tasks = max(1, min(rows.num_rows, cores * math.ceil(rows.num_rows / per_task / cores)))
    # Dealt back and forth, since rows often come largest first.
    turn = np.arange(rows.num_rows) % (2 * tasks)
    dealt = rows.append_column("task", pa.array(np.minimum(turn, 2 * tasks - 1 - turn), pa.int32()))
    return spark.createDataFrame(dealt).repartitionById(tasks, "task").drop("task")


def map_rows(frame: DataFrame, function: RowMap, schema: pa.Schema) -> DataFrame:
    """Apply a generator to each partition's rows, as dictionaries."""

    def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # Arrow, not pandas, where a nullable 64-bit integer would pass through a float.
        rows = function(row for batch in batches for row in batch.to_pylist())
        yield pa.RecordBatch.from_pylist(list(rows), schema)

    return frame.mapInArrow(run, from_arrow_schema(schema))


def collect(frame: DataFrame, label: str, total: int) -> pa.Table:
    """Run a plan whose result is bounded, with a progress bar over its `total` inputs."""
    tracker, finished = frame.sparkSession.sparkContext.statusTracker(), threading.Event()

    def watch(update: Callable[[float], None]) -> None:
        with suppress(Py4JError, OSError):  # if the JVM dies, the main thread says so
            while not finished.wait(_POLL_SECONDS):
                stages = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
                if stages and (stage := stages[-1]):
                    update(total * stage.numCompletedTasks // stage.numTasks)

    with progress.bar(label, total) as update:
        threading.Thread(target=watch, args=[update], daemon=True).start()
        try:
            return frame.toArrow()
        finally:
            finished.set()
