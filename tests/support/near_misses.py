"""Near misses: a photo in which one face has changed and every other pixel stays, as in an edit or a video."""

import cv2
import numpy as np
from PIL import Image

from emotionet_udf.faces.detection import find_faces
from emotionet_udf.imaging.picture import Picture


def landmarks(image):
    """Return the (468, 2) landmarks of the largest face."""
    face = max(find_faces(Picture.of(np.asarray(image))), key=lambda face: face.height)
    return face.crop.landmarks[:, :2] @ face.to_image[:, :2].T + face.to_image[:, 2]


def _pulled(image, points, pulls, reach):
    """Move the skin around some landmarks. Distances are in eye spans, along the face's own axes."""
    across = points[263] - points[33]
    axes, span = np.array([across, (-across[1], across[0])]), np.linalg.norm(across)
    grid = np.indices(image.size[::-1], np.float32)[::-1].transpose(1, 2, 0)
    source = grid.copy()
    for landmark, pull in pulls.items():
        nearness = np.exp(-((grid - points[landmark]) ** 2).sum(axis=2) / (2 * (reach * span) ** 2))
        source -= nearness[..., None] * (pull @ axes).astype(np.float32)
    return Image.fromarray(cv2.remap(np.asarray(image), source, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE))


def smiling(image, points):
    return _pulled(image, points, {61: (-0.04, -0.05), 291: (0.04, -0.05)}, 0.13)


def raising_brows(image, points):
    return _pulled(image, points, {105: (0, -0.06), 334: (0, -0.06)}, 0.13)


def narrowing_eyes(image, points):
    return _pulled(image, points, {159: (0, 0.03), 386: (0, 0.03), 145: (0, -0.02), 374: (0, -0.02)}, 0.05)


EXPRESSIONS = [smiling, raising_brows, narrowing_eyes]
MOUTH, WHOLE_FACE = [57, 287, 164, 18], list(range(468))


def grafted(image, points, donor, donor_points, part):
    """Blend in a part of another photo's face."""
    anchors = [33, 133, 362, 263, 168, 2]
    matrix, _ = cv2.estimateAffinePartial2D(donor_points[anchors], points[anchors], method=cv2.LMEDS)
    outline = np.vstack([points[part], donor_points[part] @ matrix[:, :2].T + matrix[:, 2]])
    mask = cv2.fillConvexPoly(np.zeros(image.size[::-1], np.uint8), cv2.convexHull(outline.astype(np.int32)), 255)
    mask = cv2.GaussianBlur(mask, (0, 0), 0.03 * float(np.linalg.norm(points[263] - points[33])))
    moved = cv2.warpAffine(np.asarray(donor), matrix, image.size, flags=cv2.INTER_CUBIC)
    return Image.composite(Image.fromarray(moved), image, Image.fromarray(mask))


def side_by_side(images, columns):
    """Return a group photo made of portraits of one size."""
    rows = [np.hstack(images[start : start + columns]) for start in range(0, len(images), columns)]
    return Image.fromarray(np.vstack(rows))
