"""How well the AUs were coded: each AU, their means, and the same in groups of faces."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emotionet_jobs.training.results import Results
from emotionet_schemas.facs import PAPER_AUS
from emotionet_udf.learning import metrics
from emotionet_udf.learning.bootstrap import interval
from emotionet_udf.learning.metrics import Mask
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, Reals

Row = dict[str, Any]

_LEAST_IN_GROUP = 5
_BY_AU = ("faces", "present", "withheld", "false", "false_presence", "f1")
_AVERAGED = ("f1", "precision", "recall", "auc", "mae", "icc", "cost", "calibration", *metrics.THIRDS, "top_by_density")


def with_interval(name: str, figure: Reals) -> Row:
    low, high = interval(figure)
    return {name: float(figure[0]), f"{name}_low": low, f"{name}_high": high}


def au_rows(results: Results) -> list[Row]:
    rows, probs = [], np.nan_to_num(results.numbers("_prob"))
    likelihoods, densities = results.numbers("_likelihood"), results.numbers("_density")
    for at, au in enumerate(results.aus):
        if not (results.truth[:, at] != UNCODED).any():
            continue
        cells = results.scored[:, at], at
        truth, found = results.truth[cells] > ABSENT, results.levels[cells] > ABSENT
        answered = results.levels[cells] != UNCODED
        by_density = metrics.thirds(truth, found, densities[cells])["top"] if np.isfinite(densities).any() else np.nan
        false = int((found & ~truth).sum())
        rows.append(
            {"au": au, "faces": int((results.truth[:, at] != UNCODED).sum()), "present": int(truth.sum())}
            | metrics.detection(truth, found, probs[cells])
            | metrics.intensity(results.truth[cells], results.levels[cells].clip(ABSENT))
            | {"calibration": metrics.calibration_error(truth[answered], probs[cells][answered])}
            | metrics.thirds(truth, found, likelihoods[cells])
            | {"top_by_density": by_density}
            | with_interval("f1", f1(results, au))
            | {"withheld": int(results.withheld[:, at].sum()), "false": false}
            | {"false_presence": metrics.mean((found & ~truth)[answered])}
        )
    return rows


def mean_rows(results: Results, aus: list[Row]) -> Iterator[Row]:
    for name, rows in {"paper": _paper(aus), "all": aus}.items():
        if rows:
            means = {measure: _mean(rows, measure) for measure in _AVERAGED}
            yield {"set": name, "aus": len(rows)} | means | with_interval("f1", mean_f1(results, _aus(rows)))


def group_rows(results: Results, by: Sequence[str]) -> Iterator[Row]:
    for kind, groups in results.groups(by):
        yield from _rows_of_kind(results, kind, groups)


def _rows_of_kind(results: Results, kind: str, groups: dict[str, Mask]) -> Iterator[Row]:
    # Groups show different AUs, and some AUs are easier, so each group is held against all on its own AUs.
    overall = {row["au"]: row["f1"] for row in au_rows(results.part(np.logical_or.reduce(list(groups.values()))))}
    for name, members in groups.items():
        part = results.part(members)
        if not (every := au_rows(part)):
            continue
        rows = [row for row in every if row["present"] >= _LEAST_IN_GROUP]
        decisions = sum(row["faces"] - row["withheld"] for row in every)
        yield (
            {"by": kind, "group": name, "faces": int((part.truth != UNCODED).any(axis=1).sum()), "aus": len(rows)}
            | {measure: _mean(rows, measure) for measure in ("f1", "auc", "mae")}
            | with_interval("paper_f1", mean_f1(part, _aus(_paper(rows))))
            | {"gap": _mean([{"gap": row["f1"] - overall[row["au"]]} for row in _paper(rows)], "gap")}
            | {"false_presence": sum(row["false"] for row in every) / decisions if decisions else np.nan}
            | {"withheld": metrics.mean(part.withheld[part.truth != UNCODED])}
            | {"at_rest": int(at_rest(part).sum()), "no_au": float(no_au(part)[0])}
            | {"by_au": {row["au"]: {key: row[key] for key in _BY_AU} for row in every}}
        )


def f1(results: Results, au: int) -> Reals:
    at = results.aus.index(au)
    truth, found = results.truth[:, at] > ABSENT, (results.levels[:, at] > ABSENT) & results.scored[:, at]
    figure = results.bootstrap.ratio(2 * (truth & found), 1 * truth + found)
    return np.where(results.bootstrap.total(truth) > 0, figure, np.nan)


def mean_f1(results: Results, aus: Sequence[int]) -> Reals:
    return results.bootstrap.mean([f1(results, au) for au in aus])


def mean_mae(results: Results, aus: Sequence[int]) -> Reals:
    figures = []
    for at in map(results.aus.index, aus):
        truth, found, graded = results.truth[:, at], results.levels[:, at].clip(ABSENT), results.scored[:, at].copy()
        graded[graded] = metrics.comparable(truth[graded], found[graded])
        figures.append(results.bootstrap.ratio(abs(truth - found) * graded, graded))
    return results.bootstrap.mean(figures)


def at_rest(results: Results) -> Mask:
    """Return the faces whose labels show no AU and hide no part, less those of which the model withheld some."""
    still = [bool(s.levels) and not s.hidden and not any(s.levels.values()) for s in results.samples]
    return np.asarray(np.array(still, bool) & (results.truth != UNCODED).any(axis=1) & ~results.withheld.any(axis=1))


def given_no_au(results: Results) -> Mask:
    """An AU that the labels do not code may well be there, so it does not count."""
    return np.asarray(~((results.levels > ABSENT) & (results.truth != UNCODED)).any(axis=1))


def no_au(results: Results) -> Reals:
    """Return the share of the faces at rest that are given no AU."""
    resting = at_rest(results)
    return results.bootstrap.ratio(resting & given_no_au(results), resting)


def _paper(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["au"] in PAPER_AUS]


def _aus(rows: list[Row]) -> list[int]:
    return [row["au"] for row in rows]


def _mean(rows: list[Row], name: str) -> float:
    return float(pd.Series([row[name] for row in rows], dtype=float).mean())
