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
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from emotionet_jobs.lake.storage import Storage, storage_at
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FORMAT_VERSION, GROWING, PER_CODING, TABLES, conformed, tables

MARKER = "emotionet-lake.json"
STAGING = "_staging"
SET_ASIDE = "_damaged"  # committed files that a repair could not read
MODEL_FILES = "model_files"
INDEX = "_index"  # derived files, on which no result depends
TALLY_FILES = f"{INDEX}/tallies"
TALLY_NOTE = f"{TALLY_FILES}/note.json"
REPAIR_HINT = "`emotionet check --repair` mends what it can."
_BY_NAME = ("annotations", *PER_CODING)  # their files are numbered for each model, or coding
_COMMIT = re.compile(r"(?:(.+)-)?(\d{8})\.parquet")
# A file of `INDEX`, and the range of commits that it is made from.
_DERIVED = re.compile(r".*-(\d{8})-(\d{8})(?:\D.*)?")
_REREADS = 5  # on S3 a file is read in pieces, and a save may replace the last file of reviews between two of them
_AU_COLUMN = re.compile(r"au(\d+)")
# In the marker, it says that every file has all of today's columns.
COLUMNS = hashlib.sha256(repr({name: schema.names for name, schema in TABLES.items()}).encode()).hexdigest()[:16]


Item = TypeVar("Item")
Result = TypeVar("Result")


class Spread(Protocol):
    """Calls a function on each item, wherever that is quickest. `seconds` is about the work of all."""

    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], seconds: float) -> list[Result]: ...


def in_turn(function: Callable[[Item], Result], items: Sequence[Item], seconds: float) -> list[Result]:
    return list(map(function, items))


class Damaged(UserError):
    """A file of a lake is not as it was written."""

    def __init__(self, lake: "Lake", name: str, fault: str) -> None:
        super().__init__(lake, name, fault)
        self.name, self.fault = name, fault

    def __str__(self) -> str:
        return f"the lake at {self.args[0].location} is damaged: {self.name} {self.fault}. {REPAIR_HINT}"


@dataclass(frozen=True)
class Lake:
    """A lake, as one run sees it. It is small enough to send to every task."""

    location: str
    run: str = ""  # names this run's staging folder and packs; see `runs.writing`
    spread: Spread = field(default=in_turn, compare=False)
    _counts: dict[tuple[str, str | None], int] = field(default_factory=dict, init=False, compare=False)

    def __reduce__(self) -> tuple[type["Lake"], tuple[str, str]]:
        return Lake, (self.location, self.run)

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
            lake.publish_file(MARKER, marker())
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
        return coded_aus(self.latest("models").get("aus") or ())

    @property
    def storage(self) -> Storage:
        return storage_at(self.location)

    @property
    def staging(self) -> str:
        """The folder for this run's unfinished files, relative to the lake."""
        return f"{STAGING}/{self.run}".rstrip("/")

    def listing(self, table: str) -> dict[str | None, set[int]]:
        """Return the numbers that a table's folder holds, by model. Each model numbers its own annotations."""
        found: dict[str | None, set[int]] = {}
        for match in filter(None, map(_COMMIT.fullmatch, sorted(self.storage.names(table)))):
            found.setdefault(match[1], set()).add(int(match[2]))
        return found

    def files(self, table: str) -> list[str]:
        """Return a table's committed files, relative to the lake. Raises `Damaged` at a hole in their numbers."""
        if table not in _BY_NAME:
            return [self.file(table, number) for number in self.numbers(table)]
        listed = self.listing(table).items()
        return [
            self.file(table, n, model_id) for model_id, found in listed for n in self._whole(table, model_id, found)
        ]

    def numbers(self, table: str, model_id: str | None = None) -> list[int]:
        """Return the numbers that are committed. Raises `Damaged` at a hole."""
        return list(range(self.count(table, model_id)))

    def count(self, table: str, model_id: str | None = None) -> int:
        """Return how many files are committed. A run lists a folder once, and then only looks past the last file."""
        count = self._counts.get((table, model_id), 0)
        if count and self.storage.exists(self.file(table, count - 1, model_id)):
            while self.storage.exists(self.file(table, count, model_id)):
                count += 1
        else:
            count = len(self._whole(table, model_id, self.listing(table).get(model_id, set())))
        if self.run:
            self._counts[table, model_id] = count
        return count

    def _whole(self, table: str, model_id: str | None, found: set[int]) -> list[int]:
        numbers = range(max(found, default=-1) + 1)
        for name in (self.file(table, number, model_id) for number in numbers if number not in found):
            if not self.storage.exists(name):  # a listing can miss a file that is committed while it is made
                raise Damaged(self, name, "is missing")
        return list(numbers)

    def latest(self, table: str) -> dict[str, Any]:
        """Return the last row of a small table, or nothing. Its time is left out, as that would import pandas."""
        columns = [column.name for column in TABLES[table] if not pa.types.is_timestamp(column.type)]
        rows = (row for name in reversed(self.files(table)) for row in reversed(self.read(name, columns).to_pylist()))
        return next(rows, {})

    @staticmethod
    def file(table: str, number: int, model_id: str | None = None) -> str:
        return f"{table}/{f'{model_id}-' if model_id else ''}{number:08d}.parquet"

    def read(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read one committed file. A column of its table that it lacks is null."""
        rows = self._rows(name, columns, _REREADS if name.startswith(f"{GROWING}/") else 0)
        present = set(rows.column_names)
        for column in TABLES.get(name.partition("/")[0], ()):
            if column.name not in present and (columns is None or column.name in columns):
                rows = rows.append_column(column, pa.nulls(rows.num_rows, column.type))
        return rows

    def _rows(self, name: str, columns: list[str] | None, rereads: int) -> pa.Table:
        try:
            with self._parquet(name) as file:
                return file.read(columns, use_threads=False)
        except Damaged:
            if not rereads:
                raise
        return self._rows(name, columns, rereads - 1)

    def batches(self, name: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Read one committed file a piece at a time."""
        with self._parquet(name) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, columns, use_threads=False).to_batches()

    def schema(self, name: str) -> pa.Schema:
        """Return the columns that one committed file has."""
        with self._parquet(name) as file:
            return file.schema_arrow

    def row_count(self, name: str) -> int:
        with self._parquet(name) as file:
            return int(file.metadata.num_rows)

    @contextmanager
    def _parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        try:
            with self.storage.open(name) as file:
                yield pq.ParquetFile(file, page_checksum_verification=True)
        except FileNotFoundError:
            raise Damaged(self, name, "is missing") from None
        except (OSError, pa.ArrowInvalid, UnicodeDecodeError) as error:
            self.storage.read(name)  # fails if the storage is to blame, not the file
            raise Damaged(self, name, "cannot be read") from error

    def publish(self, table: str, number: int, rows: pa.Table, model_id: str | None = None) -> bool:
        """Commit rows as a table's file `number`. Return False if another run took the number."""
        return self.publish_file(self.file(table, number, model_id), parquet_bytes(table, rows))

    def append(self, table: str, fresh: Callable[[], pa.Table]) -> int:
        """Commit the rows that `fresh` finds missing from the table, asking again after a lost race.

        Return how many rows were committed.
        """
        while True:
            number = self.count(table)
            rows = fresh()
            if not rows.num_rows or self.publish(table, number, rows):
                return int(rows.num_rows)

    def publish_file(self, name: str, data: bytes) -> bool:
        """Create a whole file, unless it exists."""
        staged = self.staged_name()
        with self.storage.write(staged) as file:
            file.write(data)
        return self.storage.create(staged, name)

    def rewrite(self, name: str, rows: pa.Table) -> None:
        """Replace a committed file's rows. Only a run that is alone in the lake may."""
        self.unindex(name)
        with self.replacing(name) as file:
            file.write(parquet_bytes(name.partition("/")[0], rows))

    def unindex(self, name: str) -> None:
        """Delete the segments and tallies that are derived from a committed file, before that changes."""
        table, number = name.partition("/")[0], number_of(name)
        if table != GROWING and self._is_tallied(table, number):  # the tallies notice when reviews have gone
            self.storage.delete_folder(TALLY_FILES)
        # An index of `duplicates` may carry columns of the same batch's `images`.
        for folder in (f"{INDEX}/{each}" for each in [table, *["duplicates"] * (table == "images")]):
            for entry in self.storage.entries(folder):
                if (match := _DERIVED.fullmatch(entry.base_name)) and int(match[1]) <= number < int(match[2]):
                    self.storage.delete(f"{folder}/{entry.base_name}")

    def _is_tallied(self, table: str, number: int) -> bool:
        try:
            return bool(number < json.loads(self.storage.read(TALLY_NOTE))["note"]["position"]["commits"].get(table, 0))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return True  # there may be files without a note

    @contextmanager
    def replacing(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that takes the place of `name` when the block ends."""
        staged = self.staged_name()
        with self.storage.write(staged) as file:
            yield file
        self.storage.replace(staged, name)

    def staged_name(self) -> str:
        return f"{self.staging}/{uuid.uuid4().hex}"


def number_of(name: str) -> int:
    return int(name.removesuffix(".parquet")[-8:])


def marker(migrated: bool = True) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "columns": COLUMNS if migrated else None}).encode()


def parquet_bytes(table: str, rows: pa.Table) -> bytes:
    """Encode rows in a table's declared schema."""
    aus = (int(match[1]) for match in map(_AU_COLUMN.fullmatch, rows.column_names) if match)
    schema, sink = tables(aus)[table], pa.BufferOutputStream()
    with parquet_writer(sink, schema) as writer:
        writer.write_table(conformed(rows, schema), row_group_size=100_000)
    return bytes(sink.getvalue().to_pybytes())


def parquet_writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True)
