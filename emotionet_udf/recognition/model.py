"""A trained model, and its file: a NumPy archive of arrays and one JSON header. Nothing in it is executed."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS
from emotionet_udf.features.gabor import Bank
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.recognition.discriminant import Discriminant
from emotionet_udf.recognition.projection import Projection
from emotionet_udf.recognition.recogniser import Recogniser

SHIPPED = Path(__file__).parents[1] / "default-model.npz"
FORMAT_VERSION = 1
MAX_BYTES = 128 << 20

Arrays = dict[str, Any]
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


class Model:
    """`recogniser` codes `aus`, in that order, and `screen` tells drawings from photos.

    `seen` holds a short hash of each training image, so that an evaluation can leave those out.
    """

    def __init__(self, data: bytes, name: str = "the model") -> None:
        try:
            arrays = _arrays(data)
            header = json.loads(arrays["header"].tobytes())
            if header["version"] > FORMAT_VERSION:
                raise UserError(f"{name} has format {header['version']}, from a newer emotionet: upgrade to use it")
            self.aus: tuple[int, ...] = tuple(header["aus"])
            self.own_screen = bool(header["own_screen"])
            self.seen: NDArray[np.uint64] = arrays["seen"]
            self.recogniser = _unpack("aus", header["recogniser"], arrays, len(self.aus))
            self.screen = _unpack("screen", header["screen"], arrays, 1)
            if list(self.aus) != [au for au in AUS if au in self.aus]:
                raise ValueError("unknown AUs")
        except _DAMAGE as error:
            raise UserError(f"{name} is damaged, or is not a file from `emotionet train`") from error
        self._data = data
        self.id = hashlib.sha256(data).hexdigest()[:12]

    @classmethod
    def of(
        cls, aus: Sequence[int], recogniser: Recogniser, screen: Recogniser | None, seen: NDArray[np.uint64]
    ) -> Self:
        """Assemble a model. Without a screen of its own, it borrows the shipped model's."""
        arrays: Arrays = {"seen": np.unique(seen)}
        header = {
            "version": FORMAT_VERSION,
            "aus": list(aus),
            "own_screen": screen is not None,
            "recogniser": _pack("aus", recogniser, arrays),
            "screen": _pack("screen", screen or cls.load().screen, arrays),
        }
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        return cls(archive.getvalue())

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read a model file, by default the shipped one."""
        path = path or SHIPPED
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UserError(f"cannot read the model {path}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a model")
        return cls(data, str(path))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(data)

    def to_bytes(self) -> bytes:
        return self._data


def _arrays(data: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError("too large once unpacked")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }


def _pack(prefix: str, recogniser: Recogniser, arrays: Arrays) -> dict[str, Any]:
    """Add a recogniser's arrays, and return its part of the header."""
    arrays[f"{prefix}/centres"] = recogniser.centres
    kinds = {"projections": map(asdict, recogniser.projections), "discriminants": map(asdict, recogniser.discriminants)}
    for kind, parts in kinds.items():
        for number, values in enumerate(parts):
            arrays |= {f"{prefix}/{kind}/{number}/{field}": value for field, value in values.items()}
    bank = recogniser.space.bank
    return {
        "bank": asdict(bank) if bank else None,
        "projections": len(recogniser.projections),
        "nearest_mean": recogniser.nearest_mean,
    }


def _unpack(prefix: str, header: Mapping[str, Any], arrays: Arrays, labels: int) -> Recogniser:
    def parts(kind: type[Any], name: str, count: int) -> list[Any]:
        return [kind(*(arrays[f"{prefix}/{name}/{n}/{field.name}"] for field in fields(kind))) for n in range(count)]

    recogniser = Recogniser(
        FaceSpace(Bank(**header["bank"]) if header["bank"] else None),
        parts(Projection, "projections", header["projections"]),
        arrays[f"{prefix}/centres"],
        parts(Discriminant, "discriminants", labels),
        header["nearest_mean"],
    )
    # Arrays that do not fit together fail here, not in the middle of a job.
    if not np.isfinite(recogniser.code(np.zeros((1, recogniser.space.size), np.float32)).probs).all():
        raise ValueError("weights that are not numbers")
    return recogniser
