"""The annotate stage: a pandas UDF, with the model broadcast, codes the stored crops of the images that are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial

import pandas as pd
import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from emotionet_jobs.cluster import tasks
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import MODEL_FILES, Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.coding import coding
from emotionet_schemas.tables import MODELS, POINTER, numbered
from emotionet_schemas.views import AUS_ONLY
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.model import Model
from emotionet_udf.spark.udfs import coding_udf

_FACES_A_TASK = 4000
_KEPT_FACES = """
    SELECT image_id, url, crawl_id, unnest(faces, recursive := true) FROM batch
    WHERE image_id NOT IN (SELECT image_id FROM copies) ORDER BY position
"""


def current_model_id(lake: Lake) -> str | None:
    files = lake.files("models")
    return str(lake.read(files[-1])["model_id"][0]) if files else None


@dataclass(frozen=True)
class Choice:
    """The model that a run annotates with."""

    model: Model
    emotions: bool

    @classmethod
    def of(cls, lake: Lake, model: Model | None, emotions: bool | None) -> "Choice":
        """What the user leaves open stays as the lake has it, so that adding a crawl never changes old labels."""
        current = current_model_id(lake)
        if model is None and current:
            model = Model.from_bytes(lake.storage.read(_model_file(current)))
        if emotions is None:
            emotions = not (current or "").endswith(AUS_ONLY)
        return cls(model or Model.load(), emotions)

    @property
    def model_id(self) -> str:
        return self.model.id + ("" if self.emotions else AUS_ONLY)


@dataclass
class Annotator:
    """Annotates a lake's batches with one model."""

    spark: SparkSession
    lake: Lake
    choice: Choice

    def catch_up(self) -> None:
        """Annotate the deduplicated batches that this model has no file for, then let the views show it."""
        done = self.lake.numbers("annotations", self.choice.model_id)
        for number in sorted(set(self.lake.numbers("duplicates")) - set(done)):
            self._annotate_batch(number)
        self._make_current()

    def _annotate_batch(self, number: int) -> None:
        lake = self.lake
        batch = numbered(lake.read(lake.file("images", number), ["image_id", "url", "crawl_id", "faces"]))
        faces = duckdb_views.select(
            lake, _KEPT_FACES, [], batch=batch, copies=lake.read(lake.file("duplicates", number))
        )
        codings = (
            self._code(faces.select(POINTER.names)) if faces.num_rows else coding(self.choice.model.aus).empty_table()
        )
        for name in coding(self.choice.model.aus).names:
            faces = faces.append_column(name, codings[name])
        faces = faces.append_column("model_id", pa.array([self.choice.model_id] * faces.num_rows, pa.string()))
        lake.publish("annotations", number, faces, self.choice.model_id)

    def _make_current(self) -> None:
        lake, model_id = self.lake, self.choice.model_id

        def fresh() -> pa.Table:
            row = {"model_id": model_id, "sequence": len(lake.numbers("models")), "finished_at": datetime.now(UTC)}
            row["aus"] = list(self.choice.model.aus)
            return pa.Table.from_pylist([] if current_model_id(lake) == model_id else [row], MODELS)

        if not lake.storage.exists(_model_file(model_id)):
            lake.publish_file(_model_file(model_id), self.choice.model.to_bytes())
        lake.append("models", fresh)

    @cached_property
    def _broadcast(self) -> Broadcast[bytes]:
        return self.spark.sparkContext.broadcast(self.choice.model.to_bytes())

    def _code(self, pointers: pa.Table) -> pa.Table:
        code = coding_udf(
            self._broadcast, partial(_stored_crops, self.lake), self.choice.emotions, self.choice.model.aus
        )
        faces = tasks.distribute(self.spark, numbered(pointers), _FACES_A_TASK)
        coded = faces.select("position", code(F.struct(*POINTER.names)).alias("coding")).select("position", "coding.*")
        return tasks.collect(coded, "Annotating", pointers.num_rows).sort_by("position")


def _stored_crops(lake: Lake, pointers: pd.DataFrame) -> Iterator[Crop]:
    with PackReader(lake) as packs:
        for values in pointers.itertuples(index=False):
            yield Crop.from_bytes(packs.read(dict(zip(POINTER.names, values, strict=True))))


def _model_file(model_id: str) -> str:
    return f"{MODEL_FILES}/{model_id.removesuffix(AUS_ONLY)}.npz"
