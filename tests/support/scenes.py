"""Portraits at known places, so that a mesh can be compared with where it should be."""

import numpy as np

MISFIT = 0.05  # of the face's size, as the mean over the landmarks


def landmarks(face):
    """Return a face's (468, 2) landmarks in pixels of its image."""
    return face.crop.landmarks[:, :2] @ face.to_image[:, :2].T + face.to_image[:, 2]


def pasted(scene, portrait, points, corner, width):
    """Paste a portrait into a scene, and return where its landmarks then are."""
    scale = width / portrait.width
    scene.paste(portrait.resize((width, round(scale * portrait.height))), corner)
    return scale * points + corner


def misfit(face, points):
    return np.linalg.norm(landmarks(face) - points, axis=1).mean() / np.ptp(points, axis=0).max()
