"""The annotate stage: a pandas UDF, with the model broadcast, codes the stored crops of the images that are kept."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.lake import models
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.tables import POINTER, annotations, conformed
from emotionet_schemas.views import AUS_ONLY
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.model import Model
from emotionet_udf.spark.udfs import coding_udf

_FACES_A_TASK = 4000


@dataclass
class Annotator:
    """Annotates with one of a lake's models."""

    spark: SparkSession
    lake: Lake
    model_id: str

    @cached_property
    def model(self) -> Model:
        return models.load(self.lake, self.model_id)

    @property
    def emotions(self) -> bool:
        return not self.model_id.endswith(AUS_ONLY)

    @cached_property
    def broadcast(self) -> Broadcast[bytes]:
        return self.spark.sparkContext.broadcast(self.model.to_bytes())

    def annotate(self, faces: pa.Table, damaged: set[str]) -> pa.Table:
        """Return these faces' rows of `annotations`. A damaged crop gets none, and its image is added to `damaged`."""
        schema = annotations(self.model.aus)
        if not faces.num_rows:
            return schema.empty_table()
        code = coding_udf(self.broadcast, partial(_stored_crops, self.lake), self.emotions, self.model.aus)
        codings = tasks.apply_udf(self.spark, faces.select(POINTER.names), code, "Annotating", _FACES_A_TASK)
        for name in codings.column_names:
            faces = faces.append_column(name, codings[name])
        faces = faces.append_column("model_id", pa.repeat(self.model_id, faces.num_rows))
        damaged.update(faces.filter(faces["drawing"].is_null())["image_id"].to_pylist())
        return conformed(faces.filter(faces["drawing"].is_valid()), schema)

    def annotate_each(self, batches: list[pa.Table], damaged: set[str]) -> list[pa.Table]:
        """Annotate the faces of several batches in one job."""
        faces = pa.concat_tables(batches)
        rows = self.annotate(faces, damaged)
        places = pc.index_in(rows["face_id"], faces["face_id"]).to_numpy()
        cuts = np.searchsorted(places, np.cumsum([0, *map(len, batches)])).tolist()
        return [rows[start:stop] for start, stop in itertools.pairwise(cuts)]


def _stored_crops(lake: Lake, pointers: pd.DataFrame) -> Iterator[Crop | None]:
    with PackReader(lake) as packs:
        for values in pointers.itertuples(index=False):
            try:
                yield Crop.from_bytes(packs.read(dict(zip(POINTER.names, values, strict=True))))
            except Damaged:
                yield None
