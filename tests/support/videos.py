"""Test videos made from the shipped photos."""

import math
from pathlib import Path

import cv2
import numpy as np

from emotionet_jobs.cli.demo import PHOTOS


def make_video(path: Path, frames: int, photos: tuple[str, ...] = ("collins.jpg",), height: int = 720) -> None:
    """Film the shipped photos side by side, swaying, at 30 frames a second."""
    size = height * 16 // 9, height
    scene = np.hstack([cv2.resize(cv2.imread(str(PHOTOS / name))[:400, 50:450], (640, 640)) for name in photos])
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size)
    for number in range(frames):
        sway = math.sin(number / 15)
        matrix = cv2.getRotationMatrix2D((scene.shape[1] / 2, 320), 6 * sway, height / 720)
        matrix[:, 2] += (size[0] - scene.shape[1]) / 2 + height / 12 * sway, (height - 640) / 2
        writer.write(cv2.warpAffine(scene, matrix, size, borderValue=(110, 110, 110)))
    writer.release()
