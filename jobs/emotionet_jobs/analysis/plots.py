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
from emotionet_schemas.facs import BLINK, INTENSITIES, au_column, au_name
from emotionet_udf.faces.face import CROP_SIZE, Crop
from emotionet_udf.photos import Row
from emotionet_udf.video.episodes import UNKNOWN, numbers, states

_BLUE, _GREY, _INK = "#1c62b9", "#ccd2dc", "#5a6577"
_LEVELS = ["#eef0f4", "#c3dbf5", "#8dbbec", "#5194dd", _BLUE, "#0b3570"]
_HIDDEN = "#d9c9a8"
_MOST_TRACKS = 6
_MOST_COLUMNS = 4000  # more than a plot has pixels


def draw_faces(path: Path, faces: Sequence[tuple[Row, Crop]], aus: Sequence[int]) -> None:
    """Draw each face beside the probability of each AU, with the intensity of those that are present."""
    columns = min(len(faces), 2)
    rows = math.ceil(len(faces) / columns)
    figure = Figure(figsize=(6 * columns, max(3.2, 0.16 * len(aus)) * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2 * columns, width_ratios=[1.7, 1] * columns)
    for at, (row, crop) in enumerate(faces):
        photo, bars = figure.add_subplot(grid[2 * at]), figure.add_subplot(grid[2 * at + 1])
        photo.imshow(crop.rgb(), extent=(0, CROP_SIZE, CROP_SIZE, 0), interpolation="lanczos")
        photo.scatter(crop.landmarks[:, 0], crop.landmarks[:, 1], s=2.2, c="#19e3ff", linewidths=0)
        photo.set(xlim=(0, CROP_SIZE), ylim=(CROP_SIZE, 0))
        photo.set_title(f"{Path(row['file']).name[-28:]}, face {row['face']}", size=10, color=_INK, parse_math=False)
        photo.set_axis_off()
        _draw_bars(bars, row, aus)
    _save(figure, path)


def _draw_bars(axes: Axes, row: Row, aus: Sequence[int]) -> None:
    present = terms.intensities(row)
    chances = [row[f"{au_column(au)}_prob"] for au in aus]
    colours = [_BLUE if au in present else _GREY for au in aus]
    bars = axes.barh(_names(aus), [chance or 0 for chance in chances], color=colours)
    axes.bar_label(bars, [present.get(au, "") for au in aus], padding=3, size=8, weight="bold", color=_BLUE)
    for at in (at for at, chance in enumerate(chances) if chance is None):
        axes.axhspan(at - 0.5, at + 0.5, 0, 1 / 1.12, color=_HIDDEN, alpha=0.5, linewidth=0)
        axes.text(0.5, at, "hidden", ha="center", va="center", size=7, color=_INK)
    axes.set(xlim=(0, 1.12), ylim=(len(aus) - 0.5, -0.5))
    axes.set_xticks([0, 0.5, 1], ["0", "probability", "1"])
    title = row["emotion"] or ("" if row["emotions"] is None else "no category")
    axes.set_title(title, size=11, weight="bold", loc="left")
    axes.tick_params(length=0, labelsize=8, labelcolor=_INK)
    axes.spines[:].set_visible(False)
    for au, label in zip(aus, axes.get_yticklabels(), strict=True):
        if au in present:
            label.set(color="black", weight="bold")


def draw_timeline(path: Path, title: str, faces: pa.Table, aus: Sequence[int]) -> None:
    """Plot the intensity of each AU, and the emotion, for each of the faces that are seen longest."""
    aus, tracks = [*aus, BLINK], Counter(faces["face"].to_pylist())
    shown = sorted(track for track, _ in tracks.most_common(_MOST_TRACKS))
    seconds, track_of = faces["seconds"].to_numpy(), faces["face"].to_numpy()
    step = float(np.median(np.diff(np.unique(seconds)))) if np.ptp(seconds) else 1 / 30
    end = float(seconds.max()) + step
    moments = (np.arange(_MOST_COLUMNS) + 0.5) * end / _MOST_COLUMNS
    emotions = sorted(set(faces["emotion"].drop_null().to_pylist()))
    palette = [*colormaps["Set2"](range(7)), *colormaps["tab20b"](range(20))][: len(emotions)]
    figure = Figure(figsize=(11, 0.9 + max(1.5, 0.16 * len(aus)) * len(shown)), layout="constrained")
    for track, axes in zip(shown, figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0], strict=True):
        # Each moment shows the frame before it, unless the face was not in that frame.
        own = np.flatnonzero(track_of == track)
        before = own[np.maximum(np.searchsorted(seconds[own], moments, "right") - 1, 0)]
        unseen = ~((seconds[before] <= moments) & (moments < seconds[before] + 1.5 * step))
        rows = faces.take(before)
        levels = [_levels(rows, au) for au in aus]
        _draw_strip(axes, np.where(unseen, np.nan, levels), (0, end, len(aus), 0), [*_LEVELS, _HIDDEN])
        if emotions:
            named = [emotions.index(name) if name else np.nan for name in rows["emotion"].to_pylist()]
            _draw_strip(axes, np.where(unseen, np.nan, [named]), (0, end, -0.3, -1.3), palette)
        axes.set_yticks(np.arange(len(aus)) + 0.5, _names(aus))
        axes.hlines(range(len(aus)), 0, end, "white", linewidth=1)
        axes.set(xlim=(0, end), ylim=(len(aus), -1.3 if emotions else 0))
        axes.set_title(f"face {track}", size=10, loc="left")
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)
    axes.set_xlabel("seconds")
    keys = [Patch(color=colour, label=name) for name, colour in zip(["absent", *INTENSITIES], _LEVELS, strict=True)]
    keys += [Patch(color=_HIDDEN, label="unknown"), Patch(facecolor="white", edgecolor=_GREY, label="no face")]
    keys += [Patch(color=colour, label=name) for name, colour in zip(emotions, palette, strict=True)]
    figure.legend(handles=keys, loc="outside right upper", frameon=False, fontsize=8)
    left_out = f": the {len(shown)} faces seen longest, of {len(tracks)}" if len(tracks) > len(shown) else ""
    figure.suptitle(Path(title).name + left_out, parse_math=False)
    _save(figure, path)


def _names(aus: Sequence[int]) -> list[str]:
    return [f"{au_name(au)}  {au:>2}" for au in aus]


def _levels(rows: pa.Table, au: int) -> Any:
    """Return each row's place in `_LEVELS`, or the place after them where the AU cannot be seen."""
    shown = states(rows, au)
    levels = shown * 5 if au == BLINK else np.fmax(numbers(rows, au_column(au)), shown)
    return np.where(shown == UNKNOWN, len(_LEVELS), levels)


def _draw_strip(axes: Axes, values: Any, extent: tuple[float, float, float, float], colours: Sequence[Any]) -> None:
    scale: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    axes.imshow(values, extent=extent, aspect="auto", interpolation="nearest", **scale)


def _save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a file's name may be in any script
        figure.savefig(path, dpi=120)
