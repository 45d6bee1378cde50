"""Draws faces with their landmarks and AUs, and a video's AUs over time."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from emotionet_jobs.analysis import terms
from emotionet_schemas.facs import ACTION_UNITS, AUS, INTENSITIES, au_column
from emotionet_udf.faces.face import CROP_SIZE, Crop
from emotionet_udf.photos import Row

_BLUE, _GREY, _INK = "#1c62b9", "#ccd2dc", "#5a6577"
_LEVELS = ["#eef0f4", "#c3dbf5", "#8dbbec", "#5194dd", _BLUE, "#0b3570"]
_AU_NAMES = [f"{words}  {au:>2}" for au, words in ACTION_UNITS.items()]
_MOST_TRACKS = 6
_MOST_COLUMNS = 4000  # more than a plot has pixels


def draw_faces(path: Path, faces: Sequence[tuple[Row, Crop]]) -> None:
    """Draw each face beside the probability of each AU, with the intensity of those that are present."""
    columns = min(len(faces), 2)
    rows = math.ceil(len(faces) / columns)
    figure = Figure(figsize=(6 * columns, 3.2 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2 * columns, width_ratios=[1.7, 1] * columns)
    for at, (row, crop) in enumerate(faces):
        photo, bars = figure.add_subplot(grid[2 * at]), figure.add_subplot(grid[2 * at + 1])
        photo.imshow(crop.rgb(), extent=(0, CROP_SIZE, CROP_SIZE, 0), interpolation="lanczos")
        photo.scatter(crop.landmarks[:, 0], crop.landmarks[:, 1], s=2.2, c="#19e3ff", linewidths=0)
        photo.set(xlim=(0, CROP_SIZE), ylim=(CROP_SIZE, 0))
        photo.set_title(f"{Path(row['file']).name[-28:]}, face {row['face']}", size=10, color=_INK, parse_math=False)
        photo.set_axis_off()
        _draw_bars(bars, row)
    _save(figure, path)


def _draw_bars(axes: Axes, row: Row) -> None:
    present = terms.intensities(row)
    chances = [row[f"{au_column(au)}_prob"] or 0 for au in AUS]
    bars = axes.barh(_AU_NAMES, chances, color=[_BLUE if au in present else _GREY for au in AUS])
    axes.bar_label(bars, [present.get(au, "") for au in AUS], padding=3, size=8, weight="bold", color=_BLUE)
    axes.set(xlim=(0, 1.12), ylim=(len(AUS) - 0.5, -0.5))
    axes.set_xticks([0, 0.5, 1], ["0", "probability", "1"])
    axes.set_title(
        row["emotion"] or ("" if row["emotions"] is None else "no category"), size=11, weight="bold", loc="left"
    )
    axes.tick_params(length=0, labelsize=8, labelcolor=_INK)
    axes.spines[:].set_visible(False)
    for au, label in zip(AUS, axes.get_yticklabels(), strict=True):
        if au in present:
            label.set(color="black", weight="bold")


def draw_timeline(path: Path, title: str, faces: pa.Table) -> None:
    """Plot the intensity of each AU, and the emotion, for each of the faces that are seen longest."""
    tracks = Counter(faces["face"].to_pylist())
    shown = sorted(track for track, _ in tracks.most_common(_MOST_TRACKS))
    seconds, numbers = faces["seconds"].to_numpy(), faces["face"].to_numpy()
    step = float(np.median(np.diff(np.unique(seconds)))) if np.ptp(seconds) else 1 / 30
    end = float(seconds.max()) + step
    moments = (np.arange(_MOST_COLUMNS) + 0.5) * end / _MOST_COLUMNS
    emotions = sorted(set(faces["emotion"].drop_null().to_pylist())) if "emotion" in faces.column_names else []
    palette = [*colormaps["Set2"](range(7)), *colormaps["tab20b"](range(20))][: len(emotions)]
    figure = Figure(figsize=(11, 0.9 + 3.3 * len(shown)), layout="constrained")
    for track, axes in zip(shown, figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0], strict=True):
        # Each moment shows the frame before it, unless the face was not in that frame.
        own = np.flatnonzero(numbers == track)
        before = own[np.maximum(np.searchsorted(seconds[own], moments, "right") - 1, 0)]
        unseen = ~((seconds[before] <= moments) & (moments < seconds[before] + 1.5 * step))
        rows = faces.take(before).to_pylist()
        levels = [[row[au_column(au)] or int(au in row["aus"]) for row in rows] for au in AUS]
        _draw_strip(axes, np.where(unseen, np.nan, levels), (0, end, len(AUS), 0), _LEVELS)
        if emotions:
            named = [emotions.index(row["emotion"]) if row["emotion"] else np.nan for row in rows]
            _draw_strip(axes, np.where(unseen, np.nan, [named]), (0, end, -0.3, -1.3), palette)
        axes.set_yticks(np.arange(len(AUS)) + 0.5, _AU_NAMES)
        axes.hlines(range(len(AUS)), 0, end, "white", linewidth=1)
        axes.set(xlim=(0, end), ylim=(len(AUS), -1.3 if emotions else 0))
        axes.set_title(f"face {track}", size=10, loc="left")
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)
    axes.set_xlabel("seconds")
    keys = [Patch(color=colour, label=name) for name, colour in zip(["absent", *INTENSITIES], _LEVELS, strict=True)]
    keys += [Patch(color=colour, label=name) for name, colour in zip(emotions, palette, strict=True)]
    figure.legend(handles=keys, loc="outside right upper", frameon=False, fontsize=8)
    left_out = f": the {len(shown)} faces seen longest, of {len(tracks)}" if len(tracks) > len(shown) else ""
    figure.suptitle(Path(title).name + left_out, parse_math=False)
    _save(figure, path)


def _draw_strip(axes: Axes, values: Any, extent: tuple[float, float, float, float], colours: Sequence[Any]) -> None:
    scale: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    axes.imshow(values, extent=extent, aspect="auto", interpolation="nearest", **scale)


def _save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a file's name may be in any script
        figure.savefig(path, dpi=120)
