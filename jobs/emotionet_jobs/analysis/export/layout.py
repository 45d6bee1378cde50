"""What the layouts of an export share. Each takes batches of `expressions`, with `split` and the pointers it needs."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import duckdb
import pyarrow as pa

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.terminal import formats
from emotionet_schemas.tables import FILE_URL, POINTER
from emotionet_udf.faces.face import Crop

ORIGINALS = "originals"  # a column of the pointers to each face's original
_PRIVATE = ("participant", "condition", "keywords")  # a keyword may be the name of a folder


class Layout(ExitStack):
    """Writes rows into a folder. The files are whole once the block ends."""

    # One for publishing gives away nothing private, and is refused when it would be empty.
    for_publishing: ClassVar[bool] = False
    shuffled: ClassVar[bool] = False
    needs_crops: ClassVar[bool] = True
    needs_originals: ClassVar[bool] = False

    def __init__(self, folder: Path, lake: Lake, aus: Sequence[int]) -> None:
        super().__init__()
        self.folder, self.aus = folder, aus
        self.packs = self.enter_context(PackReader(lake))
        self._database = self.enter_context(duckdb.connect(config={"threads": 1}))

    def write(self, faces: pa.Table) -> None:
        raise NotImplementedError

    def select(self, faces: pa.Table, columns: str) -> pa.Table:
        """Return some columns in SQL, in the same order of rows."""
        return self._database.from_arrow(faces).project(columns).to_arrow_table()

    def published(self, faces: pa.Table) -> pa.Table:
        """Return the columns that mean something outside the lake, less local paths and what a study knows."""
        names = (
            f"if(regexp_matches(url, '{FILE_URL}'), NULL, url) AS url" if name == "url" else f'"{name}"'
            for name in faces.column_names
            if name not in (*POINTER.names, ORIGINALS, *_PRIVATE) and not name.endswith("_likelihood")
        )
        return self.select(faces, ", ".join(names))

    def crops(self, faces: pa.Table) -> list[Crop]:
        """Return each face's crop, reading a pack at a time. A crop was encoded from pixels, so it holds no EXIF."""
        pointers = faces.select(POINTER.names).to_pylist()
        in_turn = sorted(enumerate(pointers), key=lambda pair: (pair[1]["pack"], pair[1]["pack_offset"]))
        found = {at: Crop.from_bytes(self.packs.read(pointer)) for at, pointer in in_turn}
        return [found[at] for at in range(len(found))]

    def append_csv(self, name: str, rows: pa.Table) -> None:
        with (self.folder / name).open("a", encoding="utf-8", newline="") as file:
            header, *lines = formats.formatted(rows.schema, rows.to_batches(), "csv")
            file.writelines(lines if file.tell() else [header, *lines])
