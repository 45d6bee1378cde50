"""Runs a bounded batch of thin rows through Python on Spark. Pixels never pass through the JVM.

A job is a range of numbers, and its inputs are broadcast. So nothing is shuffled, and each task gets just the rows that
are meant for it, on every version of Spark.
"""

import math
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from py4j.protocol import Py4JError
from pyspark import Broadcast
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_jobs.terminal import progress, stopping

Item = TypeVar("Item")
Result = TypeVar("Result")
Row = dict[str, Any]
RowMap = Callable[[Iterator[Row]], Iterator[Row]]

_POLL_SECONDS = 1.0
_JOB_SECONDS = 0.3  # about what it costs to run a job at all
_TASK_SECONDS = 1.0  # a shorter task is mostly overhead
_BYTES_AN_IMAGE = 200_000  # take as long to decode as the rest of an image's work
_PACK_ORDER = [("pack", "ascending"), ("pack_offset", "ascending")]


def each(
    spark: SparkSession, function: Callable[[Item], Result], items: Sequence[Item], label: str, total: int = 0
) -> list[Result]:
    """Call a function on each item, in a task of its own. The progress bar counts to `total`, or the items."""
    if not items:
        return []
    with _broadcast(spark, [pickle.dumps(item) for item in items]) as given:

        def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in [number for batch in batches for number in batch["id"].to_pylist()]:
                result = pickle.dumps(function(pickle.loads(given.value[number])))
                yield pa.record_batch([pa.array([result], pa.binary())], ["result"])

        frame = spark.range(len(items), numPartitions=len(items)).mapInArrow(run, "result binary")
        results = collect(frame, label, total or len(items))["result"]
    return [pickle.loads(result.as_buffer()) for result in results]


def spread(function: Callable[[Item], Result], items: Sequence[Item], seconds: float) -> list[Result]:
    """Call a function on each item: on Spark if it is running and that is quicker. `seconds` is the work of all."""
    spark = None
    if seconds > (2 * _JOB_SECONDS if len(items) > 1 else _TASK_SECONDS):  # one large item would swell the driver
        with suppress(PySparkRuntimeError):
            spark = SparkSession.active()
    if spark is None:
        return list(map(function, items))
    cores = spark.sparkContext.defaultParallelism
    count = min(len(items), 2 * cores, max(2, math.ceil(seconds / _TASK_SECONDS)))
    hands = each(spark, lambda hand: list(map(function, hand)), [items[n::count] for n in range(count)], "")
    return [hands[n % count][n // count] for n in range(len(items))]


def apply(
    spark: SparkSession, rows: pa.Table, function: RowMap, schema: pa.Schema, label: str, per_task: int
) -> pa.Table:
    """Run a generator that yields one row for each that it takes, and return the results in the rows' order."""
    if not rows.num_rows:
        return schema.empty_table()
    count = task_count(spark, rows.num_rows, per_task)
    hands = _in_pack_order(rows, count) if "pack" in rows.column_names else _dealt(rows.num_rows, count)
    work = partial(_mapped, function, schema)
    results = pa.concat_tables(each(spark, work, [rows.take(hand) for hand in hands], label, rows.num_rows))
    return _restored(results, np.concatenate(hands))


def apply_udf(
    spark: SparkSession, rows: pa.Table, udf: Callable[[Column], Column], label: str, per_task: int
) -> pa.Table:
    """Run a pandas UDF from a struct of pointers to another struct, and return its fields in the rows' order."""
    order = pc.sort_indices(rows, _PACK_ORDER).to_numpy()
    with _broadcast(spark, rows.take(order)) as given:

        def look_up(numbers: pd.Series) -> pd.DataFrame:
            frame: pd.DataFrame = given.value.take(numbers.to_numpy()).to_pandas()
            return frame

        declare: Any = pandas_udf  # its stubs lack the form that returns a struct
        numbers = spark.range(rows.num_rows, numPartitions=task_count(spark, rows.num_rows, per_task))
        pointers = declare(look_up, from_arrow_schema(rows.schema))(numbers["id"])
        return _restored(collect(numbers.select(udf(pointers).alias("row")).select("row.*"), label, len(rows)), order)


def collect(frame: DataFrame, label: str, total: int) -> pa.Table:
    """Run a plan whose result is bounded and not empty, with a progress bar over its `total` inputs."""
    context, group = frame.sparkSession.sparkContext, uuid.uuid4().hex
    untyped: Any = frame  # Spark 3.5 has no `toArrow`, and the stubs lack the method that it calls
    tracker, finished, stop = context.statusTracker(), threading.Event(), stopping.SIGNAL.get()

    def watch(update: Callable[[float], None]) -> None:
        with suppress(Py4JError, OSError):  # if the JVM dies, the waiting thread says so
            while not finished.wait(_POLL_SECONDS):
                if stop.is_set():
                    context.cancelJobGroup(group)
                for job in filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group))):
                    if stage := tracker.getStageInfo(max(job.stageIds)):
                        update(total * stage.numCompletedTasks // stage.numTasks)

    stopping.check()
    # Each stage has a pool, so that its short jobs do not queue behind another's long one.
    pool = threading.current_thread().name
    for name, value in {"jobGroup.id": group, "job.description": label, "scheduler.pool": pool}.items():
        context.setLocalProperty(f"spark.{name}", value)
    with progress.bar(label, total) as update:
        threading.Thread(target=watch, args=[update], daemon=True).start()
        try:
            return pa.Table.from_batches(untyped._collect_as_arrow())
        finally:
            finished.set()


@contextmanager
def _broadcast(spark: SparkSession, value: Any) -> Iterator[Broadcast[Any]]:
    broadcast = spark.sparkContext.broadcast(value)
    yield broadcast
    broadcast.destroy()


def task_count(spark: SparkSession, rows: int, per_task: int) -> int:
    """Return a number of tasks with at most `per_task` rows each, which fills whole rounds of the cores."""
    cores = spark.sparkContext.defaultParallelism
    return min(rows, cores * math.ceil(rows / per_task / cores))


def _dealt(rows: int, tasks: int) -> list[NDArray[np.int64]]:
    """Deal rows back and forth, since they often come largest first."""
    turn = np.arange(rows) % (2 * tasks)
    task = np.minimum(turn, 2 * tasks - 1 - turn)
    return np.split(np.argsort(task, kind="stable"), np.cumsum(np.bincount(task))[:-1])


def _in_pack_order(rows: pa.Table, tasks: int) -> list[NDArray[np.int64]]:
    """Cut rows into runs of equal work, so that a task reads few packs, from front to back."""
    order = pc.sort_indices(rows, _PACK_ORDER).to_numpy().astype(np.int64)
    work = pc.fill_null(rows["pack_length"], 0).to_numpy()[order] + _BYTES_AN_IMAGE
    middles = np.cumsum(work) - work / 2
    return [
        run for run in np.split(order, np.searchsorted(middles, np.arange(1, tasks) * work.sum() / tasks)) if len(run)
    ]


def _mapped(function: RowMap, schema: pa.Schema, rows: pa.Table) -> pa.Table:
    given = rows.to_pylist()
    return pa.Table.from_pylist([row for _, row in zip(given, function(iter(given)), strict=True)], schema)


def _restored(results: pa.Table, order: NDArray[np.int64]) -> pa.Table:
    return results.take(np.argsort(order))
