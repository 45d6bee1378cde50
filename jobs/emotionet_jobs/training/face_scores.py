"""How well whole faces were judged: their emotions, their hidden parts, and whether they are drawings."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emotionet_jobs.training import au_scores, notation
from emotionet_jobs.training.au_scores import Row, with_interval
from emotionet_jobs.training.labels import OTHER
from emotionet_jobs.training.results import Results
from emotionet_schemas.facs import BASIC_EMOTIONS, PARTS
from emotionet_udf.learning import metrics
from emotionet_udf.learning.metrics import Mask
from emotionet_udf.recognition.discriminant import UNCODED, Reals

_MOST_TAGS = 40


def agreements(results: Results) -> dict[str, tuple[Mask, Mask]]:
    """Return, for each share of faces that is worth knowing, the faces that count towards it and those it is among."""
    looks, plain = _looks(results)
    basic, judged = results.column("basic_emotion"), looks != ""
    either = np.array([name in sample.looks for name, sample in zip(basic, results.samples, strict=True)], bool)
    shares = {"emotion equals a plain look": (results.column("emotion") == looks, plain)}
    if _has_basic(results):
        shares["basic_emotion equals the stronger look"] = basic == looks, judged
        shares["basic_emotion equals either look"] = either, judged
    if results.said["hidden"].null_count < len(results.samples):
        whole = np.array([sample.hidden == () for sample in results.samples])
        shares["faces with nothing hidden that lose a part"] = np.array(list(map(bool, _hidden(results)))), whole
    return shares


def share(results: Results, counted: Mask, among: Mask) -> Reals:
    return results.bootstrap.ratio(counted & among, among)


def confusion_rows(results: Results) -> Iterator[Row]:
    """Count the `basic_emotion` given to each look. A null is a miss."""
    looks, basic = _looks(results)[0], results.column("basic_emotion")
    for name in BASIC_EMOTIONS:
        if (members := looks == name).any() and _has_basic(results):
            counts = Counter(basic[members])
            yield (
                {"looks": name, "faces": int(members.sum())}
                | {given or "null": counts[given] for given in (*BASIC_EMOTIONS, None)}
                | with_interval("recall", share(results, basic == name, members))
                | {"precision": metrics.mean(members[(basic == name) & (looks != "")])}
            )


def look_rows(results: Results) -> Iterator[Row]:
    """Say which `emotion` the faces get that show one look alone."""
    (looks, plain), emotions = _looks(results), results.column("emotion")
    for name in BASIC_EMOTIONS:
        if (members := plain & (looks == name)).any():
            recall = with_interval("recall", share(results, emotions == name, members))
            yield {"looks": name, "faces": int(members.sum())} | recall | _commonest(emotions[members], nulls=True)


def hidden_rows(results: Results) -> Iterator[Row]:
    labelled, said = np.array([sample.hidden is not None for sample in results.samples]), _hidden(results)
    for part in PARTS if labelled.any() and results.said["hidden"].null_count < len(said) else ():
        truth = np.array([part in (sample.hidden or ()) for sample in results.samples])
        found, seen = np.array([part in parts for parts in said]), labelled & ~truth
        yield (
            {"part": part, "hidden": int(truth.sum())}
            | with_interval("recall", share(results, found, truth))
            | {"seen": int(seen.sum())}
            | with_interval("false_alarms", share(results, found, seen))
        )


def drawing_rows(results: Results) -> Iterator[Row]:
    images, called = Counter(sample.photo for sample in results.asked), results.column("drawing").astype(float)
    for photo, kind in ((False, "drawing"), (True, "photo")):
        flags = called[[sample.photo is photo for sample in results.samples]]
        if len(flags) and np.isfinite(flags).all():
            counts = {"images": images[photo], "with_face": len(flags), "called_drawing": int(flags.sum())}
            yield {"label": kind, **counts, "share": float(flags.mean())}


def tag_rows(results: Results) -> Iterator[Row]:
    """Say which emotions each tag's faces get. Where the tag names one, count the faces that agree with it."""
    table = results.labels.assign(
        resting=au_scores.at_rest(results),
        quiet=au_scores.given_no_au(results),
        given=results.column("emotion"),
        basic=results.column("basic_emotion"),
        stronger=[sample.looks[0] if sample.looks else "" for sample in results.samples],
    )
    groups = list(table[table["tag"].ne("") & (results.truth != UNCODED).any(axis=1)].groupby(["database", "tag"]))
    largest = sorted(groups, key=lambda group: -len(group[1]))[:_MOST_TAGS]
    for (database, tag), faces in sorted(largest, key=lambda group: group[0]):
        named = _named(str(tag))
        yield {
            "database": database,
            "tag": tag,
            "faces": len(faces),
            "labelled_no_au": int(faces["resting"].sum()),
            "given_no_au": int((faces["resting"] & faces["quiet"]).sum()),
            "with_emotion": int(faces["given"].notna().sum()),
            "basic_agrees": int(faces["basic"].eq(named).sum()) if named and _has_basic(results) else None,
            "looks_agrees": int(faces["stronger"].eq(named).sum()) if named and faces["stronger"].any() else None,
        } | _commonest(faces["given"].to_numpy(), nulls=False)


def _named(tag: str) -> str:
    with suppress(ValueError):
        if len(names := notation.look(tag)) == 1 and names[0] != OTHER:
            return names[0]
    return ""


def _commonest(emotions: NDArray[Any], nulls: bool) -> Row:
    names = pd.Series(emotions, dtype="string")
    shares = (names.fillna("null") if nulls else names).value_counts(normalize=True).astype(float)
    commonest = ", ".join(f"{name} {value:.0%}" for name, value in shares.head(3).items())
    return {"commonest": commonest, "emotions": shares.to_dict()}


def _looks(results: Results) -> tuple[NDArray[Any], Mask]:
    """Return the stronger look of each face that has an emotion and nothing hidden, and whether it is the only one."""
    looks = [() if sample.hidden or OTHER in sample.looks else sample.looks for sample in results.samples]
    return np.array([names[0] if names else "" for names in looks], object), np.array([len(n) == 1 for n in looks])


def _hidden(results: Results) -> list[list[str]]:
    return [parts or [] for parts in results.said["hidden"].to_pylist()]


def _has_basic(results: Results) -> bool:
    return bool(results.said["neutral_prob"].null_count < len(results.samples))
