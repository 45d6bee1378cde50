"""The figures of an evaluation, as data, as tables and as ROC plots."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_curve

from emotionet_jobs.terminal import formats
from emotionet_jobs.training import au_scores, face_scores
from emotionet_jobs.training.au_scores import Row, with_interval
from emotionet_jobs.training.results import Results
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import PAPER_AUS, au_name
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, Reals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scorecard = dict[str, list[Row]]

_TITLES = {
    "summary": "In short, with 95% intervals by subject",
    "comparison": "The first model less the second, on the same faces",
    "aus": "Each AU",
    "means": "Means over the AUs",
    "groups": "Groups of faces (means over the AUs that five or more of them show)",
    "hidden": "Hidden parts",
    "confusion": "basic_emotion by look, with nothing hidden",
    "looks": "emotion by plain look, with nothing hidden",
    "drawings": "Drawings and photos",
    "tags": "Emotions by tag",
}
_JSON_ONLY = ("f1_by_database", "emotions", "by_au")


def scorecard(results: Results, other: Results | None = None, by: Sequence[str] = ()) -> Scorecard:
    """Return tables of rows. A figure that the labels cannot give is None. `other` is a second model's results."""
    if not (aus := au_scores.au_rows(results)):
        raise UserError("the test faces are labelled for none of the model's AUs")
    groups = list(au_scores.group_rows(results, by))
    databases = {row["group"]: row["by_au"] for row in groups if row["by"] == "database"}
    figures = _headlines(results, [row["au"] for row in aus])
    card = {
        "summary": [{"measure": name} | with_interval("value", figure) for name, figure in figures.items()],
        "comparison": list(_comparison(results, other)) if other else [],
        "aus": [
            row | {"f1_by_database": {name: own.get(row["au"], {}).get("f1") for name, own in databases.items()}}
            for row in aus
        ],
        "means": list(au_scores.mean_rows(results, aus)),
        "groups": groups,
        "hidden": list(face_scores.hidden_rows(results)),
        "confusion": list(face_scores.confusion_rows(results)),
        "looks": list(face_scores.look_rows(results)),
        "drawings": list(face_scores.drawing_rows(results)),
        "tags": list(face_scores.tag_rows(results)),
    }
    return {name: list(map(_tidy, rows)) for name, rows in card.items()}


def as_text(card: Scorecard) -> Iterator[str]:
    for name, title in _TITLES.items():
        if card[name]:
            table = flat(list(map(_readable, card[name])))
            yield f"\n{title}\n"
            yield from formats.formatted(table.schema, table.to_batches(), "table")


def flat(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist([{key: row[key] for key in row if key not in _JSON_ONLY} for row in rows])


def roc_curves(results: Results) -> "Figure":
    """Plot each AU's ROC curve, with a dot where the model decides."""
    from matplotlib.figure import Figure

    rows = [row for row in au_scores.au_rows(results) if not math.isnan(row["auc"])]
    height, probs = max(1, math.ceil(len(rows) / 4)), np.nan_to_num(results.numbers("_prob"))
    figure = Figure(figsize=(11, 0.4 + 2.7 * height), dpi=110, layout="constrained")
    for number, row in enumerate(rows, 1):
        at = results.aus.index(row["au"])
        cells = results.scored[:, at], at
        truth, axes = results.truth[cells] > ABSENT, figure.add_subplot(height, 4, number)
        axes.plot([0, 1], [0, 1], color="0.85", linewidth=1)
        axes.plot(*roc_curve(truth, probs[cells])[:2])
        axes.plot(row["false"] / (~truth).sum(), row["recall"], "o", color="C3")
        axes.set_title(f"AU {row['au']}, {au_name(row['au'])}", size=10)
        axes.text(0.97, 0.04, f"AUC {row['auc']:.2f}\nF1 {row['f1']:.2f}", ha="right")
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect="equal")
    figure.supxlabel("false positive rate")
    figure.supylabel("true positive rate")
    return figure


def _headlines(results: Results, aus: Sequence[int]) -> dict[str, Reals]:
    paper, coded = [au for au in aus if au in PAPER_AUS], results.truth != UNCODED
    figures = {
        "mean F1, paper's AUs": au_scores.mean_f1(results, paper),
        "mean F1, all AUs": au_scores.mean_f1(results, aus),
        "mean MAE, paper's AUs": au_scores.mean_mae(results, paper),
        "faces at rest given no AU": au_scores.no_au(results),
        "labelled AUs left null": results.bootstrap.ratio(results.withheld.sum(axis=1), coded.sum(axis=1)),
    }
    figures |= {name: face_scores.share(results, *faces) for name, faces in face_scores.agreements(results).items()}
    return {name: figure for name, figure in figures.items() if np.isfinite(figure[0])}


def _comparison(*both: Results) -> Iterator[Row]:
    """Compare over the AUs that both models code."""
    aus = [au for au in both[0].aus if au in both[1].aus]
    if not aus:
        raise UserError("the two models have no AU in common")
    narrowed = (Results(r.asked, r.samples, r.measured, r.said, aus) for r in both)
    first, second = (_headlines(r, aus) | {f"F1, AU {au}": au_scores.f1(r, au) for au in aus} for r in narrowed)
    for name in first:
        if name in second and np.isfinite(first[name][0]):
            values = {"measure": name, "first": float(first[name][0]), "second": float(second[name][0])}
            yield values | with_interval("difference", first[name] - second[name])


def _readable(row: Row) -> Row:
    """Put each interval in one column, beside its figure."""
    shown = {}
    for key, value in row.items():
        if not key.endswith(("_low", "_high")):
            shown[key] = value
        if f"{key}_low" in row:
            low, high = row[f"{key}_low"], row[f"{key}_high"]
            name = "interval" if "interval" not in shown else "its interval"
            shown[name] = None if low is None else f"{low:.3f} to {high:.3f}"
    return shown


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return None if math.isnan(value) else round(value, 4)
    return value
