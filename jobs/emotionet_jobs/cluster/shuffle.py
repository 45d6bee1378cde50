"""Two rounds of tasks in one job. What the first hands to the second never passes through the driver."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result")


def regroup(
    spark: SparkSession,
    items: Sequence[Item],
    split: Callable[[Item], Iterable[tuple[int, Value]]],
    count: int,
    finish: Callable[[list[Value]], Result],
    label: str,
) -> list[Result]:
    """Split each of a few small items into values, each of a group, and finish those in `count` tasks.

    A task gets all the values of its groups, in any order. Several groups for each task even out their sizes.
    """

    def first(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in batches for number in batch["id"].to_pylist()]:
            rows = [{"part": group, "value": pickle.dumps(value)} for group, value in split(items[number])]
            rows.append({"part": 0})  # Spark drops the tasks after a shuffle of nothing, and `collect` needs a result
            yield pa.RecordBatch.from_pylist(rows, pa.schema([("part", pa.int64()), ("value", pa.binary())]))

    def second(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        result = finish([pickle.loads(value) for batch in batches for value in batch["value"].drop_null().to_pylist()])
        yield pa.record_batch([pa.array([pickle.dumps(result)], pa.binary())], ["result"])

    values = spark.range(len(items), numPartitions=len(items)).mapInArrow(first, "part long, value binary")
    results = values.repartition(count, "part").mapInArrow(second, "result binary")
    return [pickle.loads(result.as_buffer()) for result in tasks.collect(results, label, count)["result"]]
