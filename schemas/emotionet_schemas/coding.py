"""The columns in which a model says what it sees in one face."""

from collections.abc import Iterable

import pyarrow as pa

from emotionet_schemas.facs import AUS, BASIC_EMOTIONS, au_column

_TEXT, _INT, _REAL = pa.string(), pa.int32(), pa.float32()

# What `--no-emotions` leaves null.
EMOTION_COLUMNS = (
    *("emotion", "emotion_prob", "emotions", "prototype", "basic_emotion"),
    *(f"{name}_prob" for name in BASIC_EMOTIONS),
)


def coded_aus(aus: Iterable[int] = ()) -> list[int]:
    """Return the AUs that have columns under a model of these: `AUS`, and any others that it knows."""
    return sorted({*AUS, *aus})


def coding(aus: Iterable[int] = ()) -> pa.Schema:
    """Return the columns of a model that knows these AUs."""
    names = [au_column(au) for au in coded_aus(aus)]
    return pa.schema(
        [
            ("aus", pa.list_(_INT)),
            *((name, _INT) for name in names),
            *((f"{name}_{measure}", _REAL) for measure in ("prob", "likelihood", "intensity") for name in names),
            ("hidden", pa.list_(_TEXT)),
            ("emotion", _TEXT),
            ("emotion_prob", _REAL),
            ("emotions", pa.list_(_TEXT)),
            ("prototype", _TEXT),
            ("basic_emotion", _TEXT),
            *((f"{name}_prob", _REAL) for name in BASIC_EMOTIONS),
            ("drawing", pa.bool_()),
        ]
    )
