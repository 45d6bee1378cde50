"""Which bytes of the packs the tables point to."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import duckdb_views, packs
from emotionet_jobs.lake.commits import Lake, number_of

_SECONDS_A_FILE, _FILES_A_ROUND = 0.01, 512
_STORED = pa.schema([("pack", pa.string()), ("size", pa.int64())])
_COLUMNS = "image_id, pack, pack_offset, pack_length"
# For each table that has pointers, all of them.
POINTERS = {
    "downloads": f"SELECT {_COLUMNS} FROM downloads",
    "images": f"""
        SELECT {_COLUMNS} FROM images
        UNION ALL SELECT {_COLUMNS} FROM (SELECT image_id, unnest(faces, recursive := true) FROM images)
    """,
    "annotations": f"SELECT {_COLUMNS} FROM annotations",
}
_WANTED = f"""
    CREATE TEMP TABLE wanted AS SELECT DISTINCT pack, pack_offset, pack_length
    FROM ({" UNION ALL ".join(POINTERS.values())})
    ANTI JOIN (SELECT value AS image_id FROM tombstones WHERE kind = 'image') USING (image_id)
    SEMI JOIN stored USING (pack)
"""
# A pack that is just as large as its wanted members holds nothing else, and need not be opened.
_WITH_STRAYS = f"""
    CREATE TEMP TABLE strays AS SELECT pack FROM stored LEFT JOIN wanted USING (pack) GROUP BY pack, size
    HAVING size IS DISTINCT FROM sum(((pack_length + {packs.BLOCK - 1}) // {packs.BLOCK} + 1) * {packs.BLOCK})
        + {len(packs.END)}
"""
_PLACES = "SELECT pack, pack_offset, pack_length FROM strays LEFT JOIN wanted USING (pack) ORDER BY pack"


def loose(lake: Lake, names: Collection[str], since: Mapping[str, int]) -> list[str]:
    """Return those of these packs that no row points to. The newest commits come first, and nearly always settle it.

    `since` may give, for `ORIGINALS` and `CROPS`, the first batch that can point to them.
    """
    left = set(names)
    for table in POINTERS if left else ():
        folder = packs.ORIGINALS if table == "downloads" else packs.CROPS
        files, count = [name for name in lake.files(table) if number_of(name) >= since.get(folder, 0)], 1
        while files and any(name.startswith(folder) for name in left):
            found = lake.spread(partial(_packs_of, lake), files[-count:], _SECONDS_A_FILE * len(files[-count:]))
            left.difference_update(*found)
            files, count = files[:-count], min(2 * count, _FILES_A_ROUND)
    return sorted(left)


def _packs_of(lake: Lake, name: str) -> list[str]:
    rows = lake.read(name, ["pack", "faces"] if name.startswith("images") else ["pack"])
    of_faces = pc.struct_field(pc.list_flatten(rows["faces"]), "pack").chunks if "faces" in rows.column_names else []
    return list(pa.chunked_array([*rows["pack"].chunks, *of_faces], pa.string()).unique().to_pylist())


@contextmanager
def with_strays(lake: Lake) -> Iterator[tuple[int, Iterator[tuple[str, list[tuple[int, int]]]]]]:
    """Yield how many packs may hold more than rows without a tombstone point to, and each with what those point to."""
    stored = packs.sizes(lake)
    with duckdb_views.connect(lake, [*POINTERS, "tombstones"]) as connection:
        connection.register("stored", pa.table([list(stored), list(stored.values())], _STORED))
        ((count,),) = connection.execute(_WANTED).execute(_WITH_STRAYS).fetchall()
        places = itertools.chain.from_iterable(iter(partial(connection.execute(_PLACES).fetchmany, 10_000), []))
        by_pack = itertools.groupby(places, itemgetter(0))
        yield count, ((pack, [row[1:] for row in rows if row[1] is not None]) for pack, rows in by_pack)
