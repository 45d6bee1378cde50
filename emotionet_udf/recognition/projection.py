"""The step before the kernel: one region of the face space, reduced to a few numbers."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.imaging.picture import Floats
from emotionet_udf.recognition.discriminant import Reals

_pairs = cache(np.triu_indices)


def pair_products(components: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the product of every two columns, squares included."""
    first, second = _pairs(components.shape[1])
    rows = np.ascontiguousarray(components.T)  # whole rows are gathered several times as fast as columns
    return (rows[first] * rows[second]).T


@dataclass(frozen=True)
class Projection:
    """Gives T outputs: linear in the region's C columns, plus quadratic in their Q leading principal components."""

    columns: NDArray[np.int32]  # (C,)
    mean: Floats  # (C,)
    scale: Floats  # (C,): keeps the basis within the range of half precision
    basis: NDArray[np.float16]  # (C, Q + T)
    curvature: Floats  # (Q (Q + 1) / 2, T)
    offset: Floats  # (T,)

    @classmethod
    def of(cls, columns: NDArray[np.intp], mean: Floats, basis: Floats, curvature: Floats, offset: Floats) -> Self:
        scale = abs(basis).max(axis=1) + 1e-20
        return cls(
            columns.astype(np.int32), mean, scale, (basis / scale[:, None]).astype(np.float16), curvature, offset
        )

    @cached_property
    def _matrix(self) -> Reals:
        # In single precision, the rounding would depend on the batch's size, and could tip a label.
        return np.multiply(self.basis, self.scale[:, None], dtype=np.float64)

    def __call__(self, features: Floats) -> Reals:
        """Map (faces, size) features to (faces, T) outputs."""
        projected = (features.take(self.columns, axis=1) - self.mean).astype(np.float64) @ self._matrix
        components, linear = np.split(projected, [-len(self.offset)], axis=1)
        return np.asarray(linear + pair_products(components) @ self.curvature + self.offset)
