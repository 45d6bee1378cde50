"""Records what a study's table, `--fps` and `--baseline` say of the files of a run."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from emotionet_jobs.inputs import study, walking
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.appends import TOMBSTONED, tombstones_of
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import lookups
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import STUDY
from emotionet_schemas.views import views
from emotionet_udf.faces.detection import BLAZEFACE
from emotionet_udf.video.baseline import names_a_photo
from emotionet_udf.video.blocks import checked_fps
from emotionet_udf.video.clip import is_video, read_baseline

_GIVEN = STUDY.remove(STUDY.names.index("sequence")).append(pa.field("listed", pa.bool_()))
_VALUES = {name: f"if(g.listed, g.{name}, s.{name})" for name in study.FACTS} | {
    name: f"coalesce(g.{name}, s.{name})" for name in ("default_baseline", "fps")
}
# What a run leaves open stays as it was. A file that was forgotten has no sighting, or only a bare one.
_CHANGED = f"""
    SELECT url, version, {", ".join(f"{value} AS {name}" for name, value in _VALUES.items())}, {{sequence}} AS sequence
    FROM given g LEFT JOIN ({views()["current_study"]}) s USING (url, version) SEMI JOIN sightings USING (url, version)
    WHERE url NOT IN ({TOMBSTONED.format(rows="given").replace("{", "{{").replace("}", "}}")})
        AND ({" OR ".join(f"{value} IS DISTINCT FROM s.{name}" for name, value in _VALUES.items())})
    ORDER BY url
"""


class StudyRows:
    """Making it checks the user's words. `photos` are the baselines, which the lake must hold too."""

    def __init__(self, inputs: Sequence[Path], table: Path | None, fps: float | None, baseline: str | None) -> None:
        if table and not inputs:
            raise UserError("--study describes the files of a run: name them too")
        checked_fps(fps)
        read_baseline(baseline, BLAZEFACE)
        self.photos: list[Path] = []
        self._rows: dict[Path, dict[str, object]] = {
            path: {**facts, "baseline": self._stored(facts["baseline"]), "listed": True}
            for path, facts in study.read_study(inputs, table).items()
        }
        if fps is not None or baseline is not None:
            videos = [file for path in inputs for file in walking.files_of(walking.resolved(path)) if is_video(file)]
            if not videos:
                raise UserError("--fps and --baseline apply to the videos that a run names, and this one names none")
            choices = {"fps": fps, "default_baseline": self._stored(baseline)}
            self._rows |= {video: self._rows.get(video, {"listed": False}) | choices for video in videos}
        self.photos = [photo for photo in dict.fromkeys(self.photos) if not _is_among(photo, inputs)]

    def commit(self, lake: Lake) -> None:
        """Add the rows that differ from the lake's, once the files have their sightings."""
        if not self._rows:
            return
        rows = [
            row | {"url": path.as_uri(), "version": walking.version_of(path.stat())}
            for path, row in self._rows.items()
            if path.exists()
        ]
        given = pa.Table.from_pylist(rows, _GIVEN)

        def fresh() -> pa.Table:
            query = _CHANGED.format(sequence=lake.count("study"))
            known = {"sightings": lookups.rows(lake, "sightings", "url", given["url"], ["url", "version"])}
            return duckdb_views.select(
                lake, query, ["study"], given=given, tombstones=tombstones_of(lake, given), **known
            )

        with runs.step(lake):
            lake.append("study", fresh)

    def _stored(self, baseline: str | None) -> str | None:
        if baseline and names_a_photo(baseline):
            self.photos.append(walking.resolved(Path(baseline).expanduser()))
            return self.photos[-1].as_uri()
        return baseline and baseline.strip().lower()


def _is_among(photo: Path, inputs: Sequence[Path]) -> bool:
    return any(photo.is_relative_to(walking.resolved(path)) for path in inputs)
