"""A trained model, and its file: a NumPy archive of arrays and one JSON header. Nothing in it is executed."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, LEARNABLE_AUS, PARTS, au_column
from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.features.gabor import Bank
from emotionet_udf.features.network import Network, Opinion
from emotionet_udf.features.space import FaceSpace
from emotionet_udf.recognition.correction import Correction, shifts
from emotionet_udf.recognition.discriminant import Discriminant
from emotionet_udf.recognition.projection import Projection
from emotionet_udf.recognition.recogniser import Blend, Recogniser

SHIPPED = Path(__file__).parents[1] / "default-model.npz"
FORMAT_VERSION = 2
MAX_BYTES = 128 << 20
DRAWING = "drawing"
_NETWORK = "network/"

Arrays = dict[str, Any]
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


class Model:
    """`recogniser` codes `aus` and then `looks`, `screen` tells drawings from photos, and `cover` finds hidden `parts`.

    An adapted model also has `corrections`, and `added` recognisers for the `labels` that the first one lacks.
    A model of format 1 has no `looks`, `cover` or `network`. `own_screen` and `own_cover` are false for a part that
    was borrowed from the shipped model. `seen` holds a short hash of each image that the other parts were trained
    on, the network included, so that an evaluation can leave those out.
    """

    def __init__(self, data: bytes, name: str = "the model") -> None:
        try:
            arrays = _arrays(data)
            header = json.loads(arrays["header"].tobytes())
            if header["version"] > FORMAT_VERSION:
                raise UserError(f"{name} has format {header['version']}, from a newer emotionet: upgrade to use it")
            self.aus: tuple[int, ...] = tuple(header["aus"])
            self.looks: tuple[str, ...] = tuple(header.get("looks", ()))
            self.parts: tuple[str, ...] = tuple(PARTS) if header.get("cover") else ()
            if list(self.aus) != [au for au in LEARNABLE_AUS if au in self.aus] or set(self.looks) - {*BASIC_EMOTIONS}:
                raise ValueError("unknown AUs or emotions")
            self.own_screen, self.own_cover = bool(header["own_screen"]), bool(header.get("own_cover"))
            self.seen: NDArray[np.uint64] = arrays["seen"]
            self.network = _network(arrays)
            unpack = partial(_unpack, arrays, _trial(self.network))
            self.labels = [*map(au_column, self.aus), *self.looks]
            self.outputs = [*self.labels, *self.parts, DRAWING]
            self.added = [unpack(f"added/{n}", own, own["labels"]) for n, own in enumerate(header.get("added", ()))]
            first = [label for label in self.labels if not any(label in own.labels for own in self.added)]
            self.recogniser = unpack("aus", header["recogniser"], first)
            self.corrections = _parts(arrays, Correction, "corrections", header.get("corrections", 0))
            if not np.isfinite(shifts(self.corrections, self.recogniser.centres[:1], self.outputs)).all():
                raise ValueError("weights that are not numbers")
            self.screen = unpack("screen", header["screen"], [DRAWING])
            self.cover = unpack("cover", header["cover"], self.parts) if self.parts else None
        except _DAMAGE as error:
            raise UserError(f"{name} is damaged, or is not a file from `emotionet train`") from error
        self._data = data
        self.id = hashlib.sha256(data).hexdigest()[:12]

    @classmethod
    def of(
        cls,
        recogniser: Recogniser,
        screen: Recogniser | None,
        cover: Recogniser | None,
        network: Network | None,
        seen: NDArray[np.uint64],
    ) -> Self:
        """Assemble a model. Without a screen or a cover of its own, it borrows the shipped model's."""
        if network and any(own.blends for own in (recogniser, screen, cover) if own):
            seen = np.concatenate([seen, network.seen])
        header = _header(recogniser.labels) | {"own_screen": screen is not None, "own_cover": cover is not None}
        if not (screen and cover):
            shipped = cls.load()
            screen, cover, network = screen or shipped.screen, cover or shipped.cover, network or shipped.network
        arrays: Arrays = {"seen": np.unique(seen)} | (_network_arrays(network) if network else {})
        header["recogniser"], header["screen"] = _pack("aus", recogniser, arrays), _pack("screen", screen, arrays)
        header["cover"] = _pack("cover", cover, arrays) if cover else None
        return cls(_archive(header, arrays))

    def extended(self, more: Recogniser | Correction, seen: NDArray[np.uint64]) -> Self:
        """Return this model with a recogniser of further labels, or with a further correction."""
        arrays = _arrays(self._data) | {"seen": np.union1d(self.seen, seen)}
        header = json.loads(arrays.pop("header").tobytes()) | _header(self.labels)
        if isinstance(more, Correction):
            arrays |= {f"corrections/{len(self.corrections)}/{field}": value for field, value in asdict(more).items()}
            header["corrections"] = len(self.corrections) + 1
        else:
            own = _pack(f"added/{len(self.added)}", more, arrays) | {"labels": more.labels}
            header |= _header([*self.labels, *more.labels]) | {"added": [*header.get("added", ()), own]}
        return type(self)(_archive(header, arrays))

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read a model file, by default the shipped one."""
        path = path or SHIPPED
        return cls(_read(path), str(path))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(data)

    def to_bytes(self) -> bytes:
        return self._data


def save_network(network: Network, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **_network_arrays(network))


def load_network(path: Path) -> Network:
    """Read the network of a file from `save_network`, or of a model."""
    try:
        _trial(network := _network(_arrays(_read(path))))
    except _DAMAGE as error:
        raise UserError(f"{path} is damaged, or is neither a network nor a model") from error
    if network is None:
        raise UserError(f"{path} holds no network")
    return network


def _header(labels: Sequence[str]) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "aus": [au for au in LEARNABLE_AUS if au_column(au) in labels],
        "looks": [name for name in BASIC_EMOTIONS if name in labels],
    }


def _archive(header: Mapping[str, Any], arrays: Arrays) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the model {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a model")
    return data


def _network_arrays(network: Network) -> Arrays:
    return {_NETWORK + name: values for name, values in network.arrays.items()}


def _network(arrays: Arrays) -> Network | None:
    own = {name.removeprefix(_NETWORK): values for name, values in arrays.items() if name.startswith(_NETWORK)}
    return Network(own) if own else None


def _trial(network: Network | None) -> Opinion | None:
    """Return the opinion of a blank crop. Arrays that do not fit together fail here, not in the middle of a job."""
    if network is None:
        return None
    blank = np.zeros((CROP_SIZE, CROP_SIZE), np.uint8)
    opinion, second = network([blank]), network.second_look(blank) if network.second_look else 0
    if not np.isfinite([*opinion.log_odds[0], *opinion.grades[0], second]).all() or network.seen.ndim != 1:
        raise ValueError("weights that are not numbers")
    return opinion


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
        "blends": recogniser.blends,
    }


def _parts(arrays: Arrays, kind: type[Any], name: str, count: int) -> list[Any]:
    return [kind(*(arrays[f"{name}/{n}/{field.name}"] for field in fields(kind))) for n in range(count)]


def _unpack(
    arrays: Arrays, trial: Opinion | None, prefix: str, header: Mapping[str, Any], labels: Sequence[str]
) -> Recogniser:
    recogniser = Recogniser(
        labels,
        FaceSpace(Bank(**header["bank"]) if header["bank"] else None),
        _parts(arrays, Projection, f"{prefix}/projections", header["projections"]),
        arrays[f"{prefix}/centres"],
        _parts(arrays, Discriminant, f"{prefix}/discriminants", len(labels)),
        {label: Blend(*blend) for label, blend in dict(header.get("blends", {})).items()},
        header["nearest_mean"],
    )
    if recogniser.blends and trial is None:
        raise ValueError("the network is missing")
    if not np.isfinite(recogniser.weigh(np.zeros((1, recogniser.space.size), np.float32), trial).log_odds).all():
        raise ValueError("weights that are not numbers")
    return recogniser
