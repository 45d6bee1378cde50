"""The pandas UDF that codes faces with a broadcast model."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import Column
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_schemas.coding import coding
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model

_CROPS_AT_ONCE = 256  # bounds a worker's memory, whatever Arrow's batch size


@lru_cache(maxsize=2)
def cached_model(broadcast: Broadcast[bytes]) -> Model:
    """Return a broadcast model. Workers are reused, so each parses it once."""
    return Model.from_bytes(broadcast.value)


def coding_udf(
    broadcast: Broadcast[bytes],
    crops_of: Callable[[pd.DataFrame], Iterator[Crop | None]],
    emotions: bool,
    aus: Sequence[int],
) -> Callable[[Column], Column]:
    """Return a UDF from a struct column to `coding(aus)`.

    `crops_of` yields the crop of each row of a batch, or None for a row whose columns are to be null.
    """

    def code(rows: pd.DataFrame) -> pd.DataFrame:
        model, crops, codings = cached_model(broadcast), crops_of(rows), [coding(aus).empty_table()]
        while some := list(itertools.islice(crops, _CROPS_AT_ONCE)):
            places = itertools.count()
            order = pa.array([None if crop is None else next(places) for crop in some], pa.int64())
            codings.append(annotate(model, [crop for crop in some if crop is not None], emotions).take(order))
        frame: pd.DataFrame = pa.concat_tables(codings).to_pandas()
        return frame

    declare: Any = pandas_udf  # its stubs lack the form from struct to struct
    udf: Callable[[Column], Column] = declare(code, from_arrow_schema(coding(aus)))
    return udf
