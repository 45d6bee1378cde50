"""Fingerprints of images that do not exist, which collide about as often as those of unrelated real photos.

Real hashes are far from uniform: faces that are turned or lit alike crowd a few buckets. So the vectors that are hashed
come from a mixture that scripts/generate/make_hash_mixture.py has fitted to real ones.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from emotionet_udf.copies import hashes

MIXTURE = Path(__file__).with_name("hash-mixture.npz")
_SHRINK = 0.72  # real clusters have denser cores than Gaussians. This gives the real rate of shared keys
_MOST_HALVES = 400_000
_EVEN_BITS = np.uint32(0xF8003FFF)  # those of a key that the even half of a vector decides
_PHASH_BIAS = 0.41


def hexadecimal(data, width):
    """Return the digits of each `width` bytes."""
    digits = pa.py_buffer(data.hex().encode())
    return pa.Array.from_buffers(pa.binary(2 * width), len(data) // width, [None, digits]).cast("binary").cast("string")


class HashMaker:
    def __init__(self, rng, images):
        self.rng, self.bias = rng, rng.normal(0, _PHASH_BIAS, 64)
        size = min(_MOST_HALVES, max(images, 5000))
        self.pools = {whole: self._pool(whole, size) for whole in (True, False)}

    def fingerprints(self, face_counts):
        """Return a hash of the whole picture and of up to three faces, for each image."""
        starts = np.r_[0, (1 + np.minimum(face_counts, 3)).cumsum()]
        made, is_whole = np.empty(starts[-1], hashes.HASH), np.zeros(starts[-1], bool)
        is_whole[starts[:-1]] = True
        for whole, (pool, clusters) in self.pools.items():
            # Hashing is slow, so the two halves come from two hashes of one cluster.
            even = self.rng.integers(len(pool), size=(is_whole == whole).sum())
            bounds = np.searchsorted(clusters, np.arange(clusters[-1] + 2))
            some, odd = pool[even], pool[self.rng.integers(bounds[clusters[even]], bounds[clusters[even] + 1])]
            some["bits"][:, 1] = odd["bits"][:, 1]
            some["keys"] = some["keys"] & _EVEN_BITS | odd["keys"] & ~_EVEN_BITS
            made[is_whole == whole] = some
        buffers = (starts * hashes.HASH.itemsize).astype(np.int32), made.view(np.uint8)
        return pa.Array.from_buffers(pa.binary(), len(face_counts), [None, *map(pa.py_buffer, buffers)])

    def phashes(self, count):
        values = self.rng.standard_normal((count, 64)) + self.bias
        return hexadecimal(np.packbits(values > np.sort(values)[:, 31:32]).tobytes(), 8)

    def _pool(self, whole, size):
        with np.load(MIXTURE) as mixture:
            weights, means, spreads = (mixture[name][int(whole)] for name in ("weights", "means", "spreads"))
        clusters = np.sort(self.rng.choice(len(weights), size, p=weights / weights.sum()))
        noise = self.rng.standard_normal((size, 2, hashes.DIMENSIONS), np.float32)
        vectors = (means[clusters] + _SHRINK * noise * spreads[clusters]).transpose(1, 0, 2)
        pieces = np.array_split(vectors, size // 50, axis=1)
        return np.concatenate([hashes.of(piece, np.full(piece.shape[1], whole)) for piece in pieces]), clusters
