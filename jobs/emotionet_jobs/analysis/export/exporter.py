"""Exports faces: chooses them, streams them through a layout, and describes the result."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from emotionet_jobs.analysis.export.csv_layouts import SUBJECT, Crops, Manifest, OpenFace
from emotionet_jobs.analysis.export.datasheet import Tally, ranked, write_datasheet
from emotionet_jobs.analysis.export.destination import filling
from emotionet_jobs.analysis.export.layout import ORIGINALS, Layout
from emotionet_jobs.analysis.export.sharded import HuggingFace, WebDataset
from emotionet_jobs.analysis.export.stimuli import Stimuli
from emotionet_jobs.analysis.export.subset import Subset, choose
from emotionet_jobs.analysis.export.video_export import export_videos, matching_videos
from emotionet_jobs.analysis.narrowing import chosen_rows
from emotionet_jobs.analysis.query import Matches, Query, matching
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal import progress
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import POINTER
from emotionet_schemas.views import AUS_ONLY
from emotionet_udf.recognition.model import Model

LAYOUTS: dict[str, type[Layout]] = {
    "crops": Crops,
    "manifest": Manifest,
    "openface": OpenFace,
    "stimuli": Stimuli,
    "huggingface": HuggingFace,
    "webdataset": WebDataset,
}
_ORIGINALS = f"""(
    SELECT list(struct_pack(d.url, {", ".join(f"d.{name}" for name in POINTER.names)}))
    FROM downloads d WHERE d.image_id = e.image_id
) AS {ORIGINALS}"""
_MOST_NAMED = 30
_STIMULI_AT_ONCE = 256  # they are slow enough to want their progress shown more often


@dataclass(frozen=True)
class Split:
    test_share: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.test_share <= 1:
            raise UserError(f"--test-share takes a share from 0 to 1, not {self.test_share:g}")

    @property
    def column(self) -> str:
        """By a hash of the subject, so that its faces stay together, and on the same side as the lake grows."""
        tested = f"md5_number_upper('{self.seed}' || {SUBJECT}) % 1000000 < {round(self.test_share * 1_000_000)}"
        return f"if({tested}, 'test', 'train') AS split"


def export(out: Path, lake: Lake, query: Query, subset: Subset, kind: str, split: Split) -> None:
    """Fill a new or empty folder in one of the `LAYOUTS`, once all is written."""
    layout = LAYOUTS[kind]
    with filling(out) as folder, matching(lake, query) as matches:
        steps = [matches.title, *subset.in_words()]
        total = choose(matches, subset, split.seed if layout.shuffled else None)
        if layout.for_publishing and not total:
            raise UserError(f"there is no face to export: {'; '.join(steps)}")
        tally = Tally(lake.aus(), subset.column if subset.per_category else None)
        videos = matching_videos(lake, query, narrowed=subset != Subset()) if layout is OpenFace else None
        if total or not videos:
            with layout(folder, lake, matches.model.aus) as writer:
                _write_faces(writer, matches, split, total, tally)
        if videos:
            export_videos(folder, lake, videos)
        ((photos,),) = matches.connection.sql("SELECT count(DISTINCT image_id) FROM chosen").fetchall()
        write_datasheet(
            folder,
            layout=kind,
            model=_model(matches),
            selection=steps,
            options={name: value for name, value in (asdict(query) | asdict(subset)).items() if _is_given(value)},
            category=tally.category,
            split=asdict(split),
            counts={"photos": photos} | tally.counts(),
            licences=ranked(tally.values["licence"]),
            videos=_of_videos(videos) if videos else None,
            local_paths=not layout.for_publishing and bool(tally.local or videos),
        )
    written = [_counted(total, "face")] if total or not videos else []
    written += [_counted(videos.num_rows, "video")] if videos else []
    progress.say(f"Wrote {' and '.join(written)} to {out}")
    _warn(tally, query, subset, layout)


def _write_faces(writer: Layout, matches: Matches, split: Split, total: int, tally: Tally) -> None:
    columns = ", ".join(["e.*", split.column, *[_ORIGINALS] * writer.needs_originals])
    rows = chosen_rows(matches.connection, matches.views, columns, writer.needs_crops)
    if not total:
        writer.write(pa.Table.from_batches([], rows.schema))
    with progress.bar("Exporting", total) as update:
        for batch in rows:
            for some in pa.table(batch).to_batches(_STIMULI_AT_ONCE if writer.needs_originals else None):
                writer.write(faces := pa.table(some))
                tally.add(faces)
                update(tally.faces)


def _of_videos(videos: pa.Table) -> dict[str, Any]:
    licences = ranked(Counter(videos["licence"].to_pylist()))
    return {"count": videos.num_rows, "frames": sum(videos["frames"].to_pylist()), "licences": licences}


def _model(matches: Matches) -> dict[str, Any]:
    ((name,),) = matches.connection.sql("SELECT max(model_id) FROM current_model").fetchall()
    shipped = (name or "").removesuffix(AUS_ONLY) == Model.load().id
    return {"id": name, "shipped": shipped, "aus": matches.model.aus, "emotions": matches.model.emotions}


def _warn(tally: Tally, query: Query, subset: Subset, layout: type[Layout]) -> None:
    if short := subset.shortfall(query, tally.values[subset.column]):
        named = ", ".join(f"{name} ({count:,})" for name, count in short[:_MOST_NAMED])
        progress.say(f"Fewer than {subset.per_category} in: {named}{', ...' * (len(short) > _MOST_NAMED)}")
    if layout.for_publishing and (unknown := tally.values["licence"][None]):
        progress.say(f"No licence is known for {_counted(unknown, 'face')}; --licence chooses by licence")


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value != ()


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
