"""Turns what a source found into sightings. A URL's keys and passwords go to a file that ends with the run."""

import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from emotionet_crawler import urls
from emotionet_crawler.sources.hits import MAX_TEXT, Hit
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_schemas.tables import SIGHTINGS

LIST, WAT, SHARD = "list", "commoncrawl", "img2dataset"
SECRETS = pa.schema([("url", pa.string()), ("address", pa.string())])
# A row that is `only_a_flag` was not asked for, but may block a URL that was.
OFFERED = SIGHTINGS.append(pa.field("only_a_flag", pa.bool_()))
_ADDRESSES = ("url", "page", "mirror")

Words = list[tuple[str | None, str | None]]  # (keyword, concept) pairs


class Sightings:
    """Gathers the sightings of one source."""

    def __init__(self, lake: Lake, source: str, crawl_id: str) -> None:
        self._lake = lake
        # A shard's copy is resized, so it is another version than the one on the web.
        self._shared = {"source": source, "crawl_id": crawl_id, "version": SHARD if source == SHARD else ""}
        self._rows: list[dict[str, object]] = []
        self._secrets: dict[str, str] = {}
        self.size = 0  # characters that wait to be taken

    def add(self, hit: Hit, rank: int, words: Words) -> None:
        """Add a sighting for each of the words. With none, the hit is only a flag."""
        row = {name: value[:MAX_TEXT] for name, value in vars(hit).items() if value}
        for name in _ADDRESSES[: 2 if self._shared["source"] == SHARD else 3]:
            if name in row:
                row[name] = urls.without_secrets(row[name])
        if row["url"] != hit.url[:MAX_TEXT]:
            self._secrets.setdefault(row["url"], hit.url)
        self.size += sum(map(len, row.values())) * max(1, len(words))
        about = {**row, "rank": rank, "only_a_flag": not words}
        self._rows += [about | {"keyword": keyword, "concept": concept} for keyword, concept in words or [(None, None)]]

    def take(self) -> pa.Table:
        """Return the rows that were added since the last call."""
        rows, self._rows, self.size = pa.Table.from_pylist(self._rows, OFFERED), [], 0
        for name, value in (self._shared | {"seen_at": datetime.now(UTC)}).items():
            field = SIGHTINGS.field(name)
            rows = rows.set_column(
                SIGHTINGS.names.index(name), field, pa.repeat(pa.scalar(value, field.type), len(rows))
            )
        if self._secrets:
            self._lake.storage.make_folder(_folder(self._lake))
            with self._lake.storage.write(f"{_folder(self._lake)}/{uuid.uuid4().hex}") as file:
                pq.write_table(pa.table([list(self._secrets), list(self._secrets.values())], schema=SECRETS), file)
            self._secrets = {}
        return rows


def secret_files(lake: Lake) -> dict[str, int]:
    """Return the files of the stored URLs that this run knows in full, with their sizes."""
    return {f"{_folder(lake)}/{entry.base_name}": entry.size for entry in lake.storage.entries(_folder(lake))}


def discard_secrets(lake: Lake) -> None:
    lake.storage.delete_folder(_folder(lake))


def _folder(lake: Lake) -> str:
    return journal.secrets_folder(lake.run)
