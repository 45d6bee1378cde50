"""The figures of an evaluation, as data, as tables and as ROC plots."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import roc_curve

from emotionet_jobs.terminal import formats
from emotionet_jobs.training.evaluation import Results
from emotionet_schemas.facs import ACTION_UNITS, AUS, PAPER_AUS
from emotionet_udf.learning import metrics
from emotionet_udf.learning.metrics import Mask
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED

Row = dict[str, Any]
Scorecard = dict[str, list[Row]]

_TITLES = {
    "aus": "Each AU",
    "means": "Means over the AUs",
    "groups": "Groups of faces (means over the AUs that five or more of them show)",
    "drawings": "Drawings and photos",
    "tags": "Emotions by tag",
}
_JSON_ONLY = ("f1_by_database", "emotions")
_LEAST_IN_GROUP = 5
_MOST_TAGS = 40
_BANDS = {
    "yaw": ([0, 15, 30, math.inf], ["under 15 degrees", "15 to 30", "30 or more"]),
    "size": ([0, 64, 128, math.inf], ["under 64 pixels", "64 to 128", "128 or more"]),
    "lightness": ([0, 50, 65, math.inf], ["L* under 50", "50 to 65", "65 or more"]),
}


def scorecard(results: Results) -> Scorecard:
    """Return tables of rows. A figure that the labels cannot give is None."""
    everyone = np.ones(len(results.table), bool)
    aus = _au_rows(results, everyone, 0)
    groups, databases = [], {}
    for kind, name, members in _groups(results.table):
        if rows := _au_rows(results, members, _LEAST_IN_GROUP):
            figures = _means(rows, ("f1", "auc", "mae"))
            groups.append({"by": kind, "group": name, "faces": max(row["faces"] for row in rows), **figures})
            if kind == "database":
                databases[name] = {row["au"]: row["f1"] for row in rows}
    names = list(aus[0])[3:] if aus else []
    sets = {"paper": [row for row in aus if row["au"] in PAPER_AUS], "all": aus}
    card = {
        "aus": [row | {"f1_by_database": {n: f1.get(row["au"]) for n, f1 in databases.items()}} for row in aus],
        "means": [{"set": name} | _means(rows, names) for name, rows in sets.items() if rows],
        "groups": groups,
        "drawings": list(_drawings(results)),
        "tags": list(_tags(results)),
    }
    return {name: [{key: _tidy(value) for key, value in row.items()} for row in rows] for name, rows in card.items()}


def as_text(card: Scorecard) -> Iterator[str]:
    for name, title in _TITLES.items():
        if card[name]:
            table = flat(card[name])
            yield f"\n{title}\n"
            yield from formats.formatted(table.schema, table.to_batches(), "table")


def flat(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist([{key: row[key] for key in row if key not in _JSON_ONLY} for row in rows])


def draw_roc(results: Results, path: Path) -> None:
    """Plot each AU's ROC curve, with a dot where the model decides."""
    from matplotlib.figure import Figure

    rows = [row for row in _au_rows(results, np.ones(len(results.table), bool), 1) if not math.isnan(row["auc"])]
    height = max(1, math.ceil(len(rows) / 4))
    figure = Figure(figsize=(11, 0.4 + 2.7 * height), layout="constrained")
    for number, row in enumerate(rows, 1):
        at = AUS.index(row["au"])
        scored = _scored(results, at)
        truth, axes = results.truth[scored, at] > ABSENT, figure.add_subplot(height, 4, number)
        axes.plot([0, 1], [0, 1], color="0.85", linewidth=1)
        axes.plot(*roc_curve(truth, results.coding.probs[scored, at])[:2])
        axes.plot(results.coding.present[scored, at][~truth].mean(), row["recall"], "o", color="C3")
        axes.set_title(f"AU {row['au']}, {ACTION_UNITS[row['au']]}", size=10)
        axes.text(0.97, 0.04, f"AUC {row['auc']:.2f}\nF1 {row['f1']:.2f}", ha="right")
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect="equal")
    figure.supxlabel("false positive rate")
    figure.supylabel("true positive rate")
    figure.savefig(path, dpi=110)


def _scored(results: Results, at: int) -> Mask:
    return np.asarray((results.truth[:, at] != UNCODED) & (results.coding.levels[:, at] != UNCODED))


def _au_rows(results: Results, members: Mask, least_present: int) -> list[Row]:
    rows, coding, present = [], results.coding, results.coding.present
    for at, au in enumerate(AUS):
        cells = members & _scored(results, at), at
        truth, found, probs = results.truth[cells] > ABSENT, present[cells], coding.probs[cells]
        if len(truth) and truth.sum() >= least_present:
            rows.append(
                {"au": au, "faces": len(truth), "present": int(truth.sum())}
                | metrics.detection(truth, found, probs)
                | metrics.intensity(results.truth[cells], coding.levels[cells])
                | {"calibration": metrics.calibration_error(truth, probs)}
                | metrics.thirds(truth, found, coding.likelihoods[cells])
                | {"top_by_density": metrics.thirds(truth, found, coding.densities[cells])["top"]}
            )
    return rows


def _means(rows: list[Row], names: Sequence[str]) -> Row:
    return {"aus": len(rows)} | {name: float(pd.Series([row[name] for row in rows]).mean()) for name in names}


def _groups(table: pd.DataFrame) -> Iterator[tuple[str, str, Mask]]:
    columns = {"database": table["database"].astype("category")}
    for name, (edges, labels) in _BANDS.items():
        columns[name] = pd.cut(table[name].abs(), edges, right=False, labels=labels)
    for kind, column in columns.items():
        yield from ((kind, name, (column == name).to_numpy()) for name in column.cat.categories)


def _drawings(results: Results) -> Iterator[Row]:
    images = Counter(sample.photo for sample in results.asked)
    for photo, kind in ((False, "drawing"), (True, "photo")):
        flags = results.table["drawing"][results.table["photo"].eq(photo)]
        if len(flags) and flags.notna().all():
            counts = {"images": images[photo], "with_face": len(flags), "called_drawing": int(flags.sum())}
            yield {"label": kind, **counts, "share": float(flags.mean())}


def _tags(results: Results) -> Iterator[Row]:
    """Say which emotions each tag's faces get, and how many of those that are labelled with no AU get none."""
    coded = results.truth != UNCODED
    table = results.table.assign(
        blank=coded.any(axis=1) & ~(results.truth > ABSENT).any(axis=1), quiet=results.coding.present.sum(axis=1) == 0
    )
    groups = list(table[table["tag"].ne("") & coded.any(axis=1)].groupby(["database", "tag"]))
    largest = sorted(groups, key=lambda group: -len(group[1]))[:_MOST_TAGS]
    for (database, tag), faces in sorted(largest, key=lambda group: group[0]):
        shares = faces["emotion"].value_counts(normalize=True)
        yield {
            "database": database,
            "tag": tag,
            "faces": len(faces),
            "labelled_no_au": int(faces["blank"].sum()),
            "given_no_au": int((faces["blank"] & faces["quiet"]).sum()),
            "with_emotion": int(faces["emotion"].notna().sum()),
            "commonest": ", ".join(f"{name} {share:.0%}" for name, share in shares.head(3).items()),
            "emotions": shares.to_dict(),
        }


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return None if math.isnan(value) else round(value, 4)
    return value
