"""The layouts that Hugging Face's `datasets` reads: shards of Parquet, or of WebDataset's tar, for each split."""

import io
import json
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emotionet_jobs.analysis.export.layout import Layout
from emotionet_jobs.lake.commits import Lake

SHARD_FACES = 10_000
_GROUP_ROWS = 100  # as `datasets` writes images, so that a reader can fetch a few
# From this note in the schema, `datasets` knows the column for images.
_FEATURES = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}

Append = Callable[[pa.Table], None]


class _Sharded(Layout):
    for_publishing = shuffled = True
    suffix: ClassVar[str]

    def __init__(self, folder: Path, lake: Lake, aus: Sequence[int]) -> None:
        super().__init__(folder, lake, aus)
        self._counts: Counter[str] = Counter()
        self._shards: defaultdict[str, ExitStack] = defaultdict(lambda: self.enter_context(ExitStack()))
        self._appends: dict[str, Append] = {}
        (folder / "data").mkdir()

    def write(self, faces: pa.Table) -> None:
        samples = self._samples(self.published(faces), pa.array((crop.jpeg for crop in self.crops(faces)), pa.binary()))
        for split in faces["split"].unique().to_pylist():
            rows = samples.filter(pc.equal(faces["split"], split))
            while rows.num_rows:
                number, held = divmod(self._counts[split], SHARD_FACES)
                if not held:
                    self._shards[split].close()
                    path = self.folder / "data" / f"{split}-{number:05d}.{self.suffix}"
                    self._appends[split] = self._begin(path, rows.schema, self._shards[split])
                some, rows = rows[: SHARD_FACES - held], rows[SHARD_FACES - held :]
                self._appends[split](some)
                self._counts[split] += some.num_rows

    def _samples(self, rows: pa.Table, jpegs: pa.Array) -> pa.Table:
        raise NotImplementedError

    def _begin(self, path: Path, schema: pa.Schema, shard: ExitStack) -> Append:
        raise NotImplementedError


class HuggingFace(_Sharded):
    suffix = "parquet"

    def _samples(self, rows: pa.Table, jpegs: pa.Array) -> pa.Table:
        names = pc.binary_join_element_wise(rows["face_id"], "jpg", ".").combine_chunks()
        images = pa.StructArray.from_arrays([jpegs, names], ["bytes", "path"])
        return rows.add_column(0, "image", images).replace_schema_metadata(_FEATURES)

    def _begin(self, path: Path, schema: pa.Schema, shard: ExitStack) -> Append:
        writer = shard.enter_context(pq.ParquetWriter(path, schema))
        return lambda rows: writer.write_table(rows, _GROUP_ROWS)


class WebDataset(_Sharded):
    suffix = "tar"

    def _samples(self, rows: pa.Table, jpegs: pa.Array) -> pa.Table:
        fields = ", ".join(f'"{field.name}" := {_always_typed(field)}' for field in rows.schema)
        return self.select(rows, f"face_id, encode(to_json(struct_pack({fields}))) AS json").append_column("jpg", jpegs)

    def _begin(self, path: Path, schema: pa.Schema, shard: ExitStack) -> Append:
        archive = shard.enter_context(tarfile.open(path, "w", format=tarfile.USTAR_FORMAT))  # noqa: SIM115

        def append(rows: pa.Table) -> None:
            for row in rows.to_pylist():
                for extension in ("jpg", "json"):
                    member = tarfile.TarInfo(f"{row['face_id']}.{extension}")
                    member.size = len(row[extension])
                    archive.addfile(member, io.BytesIO(row[extension]))

        return append


def _always_typed(field: pa.Field) -> str:
    """Return SQL for a column with no null and no list.

    `datasets` guesses the types in a tar from its first five samples. If those have only nulls or empty lists in a
    column, it fails at the first sample that has more.
    """
    name = f'"{field.name}"'
    if pa.types.is_floating(field.type):
        return f"coalesce(round({name}::DOUBLE, 6), -1)"
    if pa.types.is_integer(field.type):
        return f"coalesce({name}, -1)"
    if pa.types.is_boolean(field.type):
        return f"coalesce({name}, false)"
    return f"coalesce({f'to_json({name})' if pa.types.is_nested(field.type) else name}::TEXT, '')"
