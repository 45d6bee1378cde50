"""Episodes: each unbroken run of frames in which one face shows one AU."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emotionet_schemas.facs import BLINK, au_column
from emotionet_schemas.series import BLINKING, EPISODE

UNKNOWN, ABSENT, PRESENT = -1, 0, 1
Row = dict[str, Any]
_PROBABILITY = re.compile(r"au(\d+)_prob")


def coded_in(rows: pa.Table) -> list[int]:
    """Return the AUs that rows have columns for."""
    aus = [int(match[1]) for match in map(_PROBABILITY.fullmatch, rows.column_names) if match]
    return sorted(aus + [BLINK] * (BLINKING in rows.column_names))


def states(rows: pa.Table, au: int) -> NDArray[np.int8]:
    """Return whether each row shows an AU: PRESENT, ABSENT, or UNKNOWN where it is hidden or there is no face."""
    levels = numbers(rows, au_column(au))
    shown = np.where(np.isnan(levels), UNKNOWN, levels > 0).astype(np.int8)
    listed = rows["aus"].combine_chunks()  # which alone tells of an AU that the model does not grade
    shown[pc.list_parent_indices(listed).to_numpy()[listed.flatten().to_numpy() == au]] = PRESENT
    return shown


def numbers(rows: pa.Table, name: str) -> NDArray[np.float64]:
    """Return a column with NaN for null."""
    return np.asarray(rows[name].to_numpy(), np.float64)


class Episodes:
    """Takes a video's rows in order, any number of whole frames at a time."""

    def __init__(self) -> None:
        self._ended: list[pa.Table] = []
        self._open: dict[tuple[int, int], Row] = {}  # by face and AU
        self._last: dict[tuple[int, int], int] = {}  # the state in the latest frame, where it was known

    def add(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        frames, firsts, moments = np.unique(rows["frame"].to_numpy(), return_index=True, return_inverse=True)
        seconds, faces = rows["seconds"].to_numpy()[firsts], numbers(rows, "face")
        tracks = sorted({*faces[~np.isnan(faces)].astype(int).tolist(), *(face for face, _ in self._last)})
        ended: list[Row] = []
        for au in coded_in(rows):
            shown, peaks = states(rows, au), numbers(rows, f"{au_column(au)}_intensity")
            heights = peaks if au == BLINK else np.where(np.isnan(peaks), numbers(rows, f"{au_column(au)}_prob"), peaks)
            for face in tracks:
                own = np.flatnonzero(faces == face)
                series = np.full((3, len(frames)), UNKNOWN, np.float64)
                series[:, moments[own]] = shown[own], heights[own], peaks[own]
                ended += self._follow((face, au), series, frames, seconds)
        self._ended.append(pa.Table.from_pylist(ended, EPISODE))

    def table(self) -> pa.Table:
        """Return the episodes so far, in order of onset."""
        every = pa.concat_tables([*self._ended, pa.Table.from_pylist(list(self._open.values()), EPISODE)])
        return every.sort_by([(name, "ascending") for name in ("onset_frame", "face", "au")]).combine_chunks()

    def _follow(
        self, key: tuple[int, int], series: NDArray[np.float64], frames: NDArray[np.int32], seconds: NDArray[np.float64]
    ) -> Iterator[Row]:
        """Go on with one AU of one face, and yield the episodes that end."""

        def moment(name: str, at: int) -> Row:
            return {f"{name}_frame": int(frames[at]), f"{name}_seconds": float(seconds[at])}

        shown, heights, peaks = series
        before = self._last.pop(key, UNKNOWN)
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(shown)) + 1).tolist(), len(shown)]):
            now = int(shown[start])
            if now == PRESENT:
                new = {"face": key[0], "au": key[1], "onset_seen": before == ABSENT, "height": -np.inf}
                episode = self._open.setdefault(key, new | moment("onset", start))
                apex = start + int(heights[start:stop].argmax())
                if heights[apex] > episode["height"]:
                    peak = None if np.isnan(peaks[apex]) else peaks[apex]
                    episode |= moment("apex", apex) | {"height": heights[apex], "peak": peak}
                episode |= moment("offset", stop - 1) | {"offset_seen": False}
            elif key in self._open:
                yield self._open.pop(key) | {"offset_seen": now == ABSENT}
            before = now
        if before != UNKNOWN:
            self._last[key] = before
