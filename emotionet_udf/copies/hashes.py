"""Perceptual hashes of small grey views, with keys by which near ones are found without comparing all pairs.

A view's low DCT frequencies are projected onto directions along which pictures differ much and copies little.
The part that a mirror leaves alone (even) is kept apart from the part that it negates (odd), so that a view and
its mirror image have the same keys, and no distance between them.
"""

from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.imaging.picture import Floats, Pixels

VIEW = 32
KEYS = 20
DIMENSIONS, DIRECTIONS = 24, 64  # of each part; and how many random directions in it one digit of a key chooses from
BASIS = files("emotionet_udf.copies") / "hash-basis.npz"  # made by scripts/generate/make_hash_basis.py

# `bits` are 64 signs of the even part and 64 of the odd. A key's top bit tells a whole picture's hash from a face's.
HASH = np.dtype([("bits", "<u8", 2), ("keys", "<u4", KEYS)])
Hashes = NDArray[np.void]

_FREQUENCIES = 16
_TAPER = np.sin((np.arange(VIEW) + 0.5) / VIEW * np.pi) ** 1.5  # the rim is what crops and borders change
_WINDOW = np.outer(_TAPER, _TAPER).astype(np.float32) / np.float32(_TAPER.sum() ** 2)
_WHOLE = 1 << 31
_NIBBLES = 3 * np.arange(KEYS, dtype=np.uint64)


def spectrum(view: Pixels) -> Floats:
    """Return the (2, 128) even and odd frequencies of a (32, 32) view, whatever its brightness and contrast."""
    grey = view.astype(np.float32)
    low = cv2.dct((grey - np.vdot(grey, _WINDOW)) * _WINDOW)[:_FREQUENCIES, :_FREQUENCIES]
    parts: Floats = low.reshape(-1, 2).T
    return parts / (np.linalg.norm(parts) + np.float32(1e-9))


def project(spectra: Floats, whole: NDArray[np.bool_]) -> Floats:
    """Take (n, 2, 128) spectra to (2, n, 24) vectors. What all faces have in common is taken out of a face's."""
    centred = spectra - basis()["mean_face"] * ~whole[:, None, None]
    return centred.transpose(1, 0, 2) @ basis()["projection"]


def of(vectors: Floats, whole: NDArray[np.bool_]) -> Hashes:
    """Hash (2, n, 24) vectors. A key names the random direction nearest to each part, twice (cross-polytope LSH)."""
    count = vectors.shape[1]
    along = (vectors @ basis()["directions"]).reshape(2, count, 1 + 2 * KEYS, DIRECTIONS)
    hashes = np.empty(count, HASH)
    hashes["bits"] = np.packbits(along[:, :, 0] > 0, axis=-1).view("<u8")[..., 0].T
    choices = along[:, :, 1:].reshape(-1, DIRECTIONS)
    nearest = np.abs(choices).argmax(axis=1)
    digits = (2 * nearest + (choices[np.arange(len(choices)), nearest] > 0)).reshape(2, count, KEYS, 2)
    even, odd = digits[0], digits[1] ^ (digits[1, ..., :1] & 1)  # of the odd signs, only their product counts
    keys = odd[..., 0] << 20 | odd[..., 1] << 14 | even[..., 0] << 7 | even[..., 1]
    # Whole pictures vary less than faces do, and their copies hardly at all, so their keys take four more bits.
    longer = (hashes["bits"][:, :1] >> _NIBBLES & 15).astype(np.int64) << 27 | _WHOLE
    hashes["keys"] = keys | longer * whole[:, None]
    return hashes


def is_whole(hashes: Hashes) -> NDArray[np.bool_]:
    return np.asarray(hashes["keys"][:, 0] >= _WHOLE)


def distance(ours: NDArray[np.uint64], theirs: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """Count the bits in which (n, 2) `bits` differ, with or without a mirror."""
    counts = np.bitwise_count(ours ^ theirs)
    return np.asarray(counts[:, 0] + np.minimum(counts[:, 1], 64 - counts[:, 1]))


@cache
def basis() -> dict[str, Floats]:
    with BASIS.open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name].astype(np.float32) for name in arrays}
