"""What the labels and a model say of the same faces, side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from emotionet_jobs.training.labels import Sample, labelled_aus, level_matrix
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import au_column
from emotionet_udf.learning.bootstrap import Bootstrap
from emotionet_udf.learning.metrics import Mask
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels, Reals

_BANDS = {
    "yaw": ([0, 15, 30, math.inf], ["under 15 degrees", "15 to 30", "30 or more"]),
    "size": ([0, 64, 128, math.inf], ["under 64 pixels", "64 to 128", "128 or more"]),
    "lightness": ([0, 50, 65, math.inf], ["L* under 50", "50 to 65", "65 or more"]),
}
MEASURED = list(_BANDS)
_OWN_COLUMNS = ("subject", "database", "split", "tag", "looks", "hidden")
_MOST_UNASKED, _MOST_GROUPS = 12, 200


@dataclass(frozen=True)
class Results:
    """`samples`, `measured` and `said` have a row for each face that is scored."""

    asked: Sequence[Sample]  # those without a face included
    samples: Sequence[Sample]
    measured: pd.DataFrame  # yaw, size and lightness
    said: pa.Table  # by `annotate`
    aus: Sequence[int]  # those that the model codes

    def part(self, members: Mask) -> Self:
        rows = np.flatnonzero(members)
        samples = [self.samples[row] for row in rows.tolist()]
        return type(self)(samples, samples, self.measured.iloc[rows], self.said.take(rows), self.aus)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap([sample.subject for sample in self.samples])

    @cached_property
    def truth(self) -> Levels:
        """(faces, aus) levels of the labels."""
        return level_matrix(self.samples, self.aus)

    @cached_property
    def levels(self) -> Levels:
        """(faces, aus) levels of the model, which are UNCODED where it says nothing."""
        ungraded = np.where(np.isnan(self.numbers("_prob")), UNCODED, UNGRADED)
        levels = self.numbers("")
        return np.where(np.isnan(levels), ungraded, levels).astype(np.int32)

    @cached_property
    def withheld(self) -> Mask:
        """Where the labels have a value and the model has a null."""
        return np.asarray((self.truth != UNCODED) & (self.levels == UNCODED))

    @cached_property
    def scored(self) -> Mask:
        """A null must not flatter: it is a miss where the AU is present, and earns nothing where it is absent."""
        return np.asarray((self.truth > ABSENT) | ((self.truth == ABSENT) & ~self.withheld))

    def numbers(self, suffix: str) -> Reals:
        """Return (faces, aus) values of a column such as `au12_prob`, with NaN for null."""
        return np.column_stack([self.column(au_column(au) + suffix).astype(float) for au in self.aus])

    def column(self, name: str) -> NDArray[Any]:
        if name not in self.said.column_names:
            return np.full(len(self.samples), np.nan)
        return np.asarray(self.said[name].to_numpy())

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The columns of the labels that hold words."""
        return pd.DataFrame([_words(sample) for sample in self.samples]).fillna("")

    def groups(self, by: Sequence[str] = ()) -> Iterator[tuple[str, dict[str, Mask]]]:
        """Yield the members of each group, for the columns in `by` and for any other with a few values."""
        others = [name for name in self.labels.columns if name not in _OWN_COLUMNS and name not in MEASURED]
        few = [name for name in others if 1 < self.labels[name].nunique() <= _MOST_UNASKED]
        for kind in dict.fromkeys(["database", *MEASURED, *few, *by]):
            columns = [self._grouped(name) for name in _crossed(kind, [*self.labels.columns, *MEASURED])]
            frame = pd.DataFrame(dict(enumerate(columns)))
            groups = frame.groupby(list(frame), observed=True)
            if groups.ngroups > _MOST_GROUPS and kind in by:
                raise UserError(f"--by {kind} makes {groups.ngroups:,} groups, over the limit of {_MOST_GROUPS}")
            if members := {" + ".join(map(str, names)): np.isin(frame.index, rows.index) for names, rows in groups}:
                yield kind, members

    def _grouped(self, name: str) -> pd.Categorical:
        if name not in self.labels:
            edges, names = _BANDS[name]
            return pd.Categorical(pd.cut(self.measured[name].abs().to_numpy(), edges, right=False, labels=names))
        words = self.labels[name].where(self.labels[name] != "")
        numbers = pd.to_numeric(words.str.replace(",", "."), errors="coerce")
        if name in _OWN_COLUMNS or words.nunique() <= _MOST_UNASKED or np.isfinite(numbers).sum() < words.count():
            # By its first number, so that the ages 3-9 come before 10-19.
            order = words.drop_duplicates().dropna().sort_values()
            order = order.sort_values(key=lambda texts: texts.str.extract("^([0-9]+)")[0].astype(float), kind="stable")
            return pd.Categorical(words, order)
        quarters = numbers.groupby(pd.qcut(numbers, 4, duplicates="drop"), observed=True)
        ranges = quarters.transform("min").map("{:g} to ".format) + quarters.transform("max").map("{:g}".format)
        return pd.Categorical(ranges.where(words.notna()), ranges[numbers.dropna().sort_values().index].unique())

    def by_face(self) -> pa.Table:
        """Return a row for each face: its labels, whose codes start with `label_`, and all that the model said."""
        aus = labelled_aus(self.samples)
        truth, columns = level_matrix(self.samples, aus), {}
        columns["image"] = pa.array([sample.path for sample in self.samples])
        columns["frame"] = pa.array([sample.frame for sample in self.samples], pa.int32())
        taken = {*columns, *MEASURED, *self.said.column_names, "looks"}
        columns |= {
            f"label_{name}" if name in taken else name: pa.array(self.labels[name]) for name in self.labels.columns
        }
        columns["label_aus"] = pa.array([np.compress(row > ABSENT, aus) for row in truth], pa.list_(pa.int32()))
        for au, levels in zip(aus, truth.T, strict=True):
            columns[f"label_{au_column(au)}"] = pa.array(levels, mask=np.isin(levels, (UNCODED, UNGRADED)))
        columns |= {name: pa.array(self.measured[name]) for name in MEASURED}
        return pa.table(columns | dict(zip(self.said.column_names, self.said.columns, strict=True)))


def check_groups(samples: Sequence[Sample], by: Sequence[str]) -> None:
    """Refuse a wrong column before the long work."""
    known = [*_OWN_COLUMNS, *MEASURED, *sorted({name for sample in samples for name in sample.columns})]
    for name in (name for kind in by for name in _crossed(kind, known)):
        if name not in known:
            raise UserError(f"--by {name}: the labels have no such column; choose from {', '.join(known[:30])}")


def _crossed(kind: str, known: Sequence[str]) -> list[str]:
    return [kind] if kind in known else [name.strip() for name in kind.split("+")]


def _words(sample: Sample) -> dict[str, str]:
    hidden = "" if sample.hidden is None else " ".join(sample.hidden) or "none"
    own = sample.subject, sample.database, sample.split, sample.tag, "+".join(sample.looks), hidden
    return dict(zip(_OWN_COLUMNS, own, strict=True)) | dict(sample.columns)
