"""The lake: tables of plain Parquet in which one commit is one numbered file, created only if absent.

A table that a stage derives (`images`, `duplicates`, `annotations`) has file N for batch N of `downloads`, so
whoever publishes first wins and the loser's rows are the same rows. Any other table is appended to: the writer
checks its rows against files 0..N-1, publishes N, and checks again if N was taken.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from emotionet_jobs.lake.storage import Storage, storage_at
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FORMAT_VERSION, TABLES, conformed, tables

MARKER = "emotionet-lake.json"
STAGING = "_staging"
MODEL_FILES = "model_files"
_COMMIT = re.compile(r"(?:(.+)-)?(\d{8})\.parquet")
_AU_COLUMN = re.compile(r"au(\d+)")
# In the marker, it says that every file has all of today's columns.
COLUMNS = hashlib.sha256(repr({name: schema.names for name, schema in TABLES.items()}).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Lake:
    """A lake, as one run sees it. It is small enough to send to every task."""

    location: str
    run: str = ""  # names this run's staging folder and packs; see `runs.writing`

    @classmethod
    def open(cls, location: str | os.PathLike[str], create: bool = False) -> "Lake":
        """Open a lake, or with `create` make one in a new or empty folder."""
        location = os.fspath(location)
        if not location.strip():
            raise UserError("the lake's location is empty")
        lake = cls(location if "://" in location else str(Path(location).expanduser().resolve()))
        # Listed before the marker is looked for, since a racing run writes its marker before anything else.
        names = [entry.base_name for entry in lake.storage.entries("")]
        if not lake.storage.exists(MARKER):
            if any(name not in (STAGING, "lost+found") and not name.startswith(".") for name in names):
                raise UserError(f"{location} is not a lake: it holds other files and no {MARKER}")
            if not create:
                raise UserError(f"there is no lake at {location}; `emotionet run` makes one")
            lake.storage.make_folder(STAGING)
            lake.publish_file(MARKER, json.dumps({"format_version": FORMAT_VERSION, "columns": COLUMNS}).encode())
        lake._check_format()
        return lake

    def _check_format(self) -> None:
        try:
            version = int(json.loads(self.storage.read(MARKER))["format_version"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.location}/{MARKER} is damaged: it names no format version") from None
        if version > FORMAT_VERSION:
            raise UserError(
                f"the lake at {self.location} has format {version}, and this emotionet reads up to "
                f"{FORMAT_VERSION}: upgrade emotionet"
            )

    def is_migrated(self) -> bool:
        """Tell whether every file has all of today's columns."""
        return bool(json.loads(self.storage.read(MARKER)).get("columns") == COLUMNS)

    def aus(self) -> list[int]:
        """Return the AUs that have columns in the views: `AUS`, and any others that the current model knows."""
        files = self.files("models")
        return coded_aus((self.read(files[-1])["aus"][0].as_py() or ()) if files else ())

    @property
    def storage(self) -> Storage:
        return storage_at(self.location)

    @property
    def staging(self) -> str:
        """The folder for this run's unfinished files, relative to the lake."""
        return f"{STAGING}/{self.run}".rstrip("/")

    def files(self, table: str) -> list[str]:
        """Return a table's committed files, relative to the lake."""
        names = (entry.base_name for entry in self.storage.entries(table))
        return [f"{table}/{name}" for name in names if _COMMIT.fullmatch(name)]

    def numbers(self, table: str, model_id: str | None = None) -> list[int]:
        """Return the numbers that are committed. Each model numbers its own annotations."""
        matches = (_COMMIT.fullmatch(entry.base_name) for entry in self.storage.entries(table))
        return [int(match[2]) for match in matches if match and match[1] == model_id]

    @staticmethod
    def file(table: str, number: int, model_id: str | None = None) -> str:
        return f"{table}/{f'{model_id}-' if model_id else ''}{number:08d}.parquet"

    def read(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read one committed file. A column of its table that it lacks is null."""
        with self.storage.open(name) as file:
            rows = pq.ParquetFile(file).read(columns, use_threads=False)
        for field in TABLES.get(name.partition("/")[0], ()):
            if field.name not in rows.column_names and (columns is None or field.name in columns):
                rows = rows.append_column(field, pa.nulls(rows.num_rows, field.type))
        return rows

    def schema(self, name: str) -> pa.Schema:
        """Return the columns that one committed file has."""
        with self.storage.open(name) as file:
            return pq.read_schema(file)

    def publish(self, table: str, number: int, rows: pa.Table, model_id: str | None = None) -> bool:
        """Commit rows as a table's file `number`. Return False if another run took the number."""
        return self.publish_file(self.file(table, number, model_id), parquet_bytes(table, rows))

    def append(self, table: str, fresh: Callable[[], pa.Table]) -> int:
        """Commit the rows that `fresh` finds missing from the table, asking again after a lost race.

        Return how many rows were committed.
        """
        while True:
            number = len(self.numbers(table))
            rows = fresh()
            if not rows.num_rows or self.publish(table, number, rows):
                return int(rows.num_rows)

    def publish_file(self, name: str, data: bytes) -> bool:
        """Create a whole file, unless it exists."""
        staged = self._staged_name()
        with self.storage.write(staged) as file:
            file.write(data)
        return self.storage.create(staged, name)

    @contextmanager
    def replacing(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that takes the place of `name` when the block ends."""
        staged = self._staged_name()
        with self.storage.write(staged) as file:
            yield file
        self.storage.replace(staged, name)

    def _staged_name(self) -> str:
        return f"{self.staging}/{uuid.uuid4().hex}"


def parquet_bytes(table: str, rows: pa.Table) -> bytes:
    """Encode rows in a table's declared schema."""
    aus = (int(match[1]) for match in map(_AU_COLUMN.fullmatch, rows.column_names) if match)
    schema, sink = tables(aus)[table], pa.BufferOutputStream()
    pq.write_table(conformed(rows, schema), sink, compression="zstd", row_group_size=100_000, write_page_checksum=True)
    return bytes(sink.getvalue().to_pybytes())
