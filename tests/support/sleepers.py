"""Replaces the work on pixels with sleep, so that two cores can stand for a cluster. All else is the real job.

`python -m support.sleepers run ...` is the command, and Spark starts the same module as its workers' daemon.
"""

import os
import pickle
import random
import runpy
import sys
import time
from functools import cache
from types import SimpleNamespace

import numpy as np

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_schemas.statuses import Status
from emotionet_udf import photos
from emotionet_udf.copies import scenes
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.faces.face import Crop, Face
from emotionet_udf.recognition import annotation
from emotionet_udf.recognition.model import Model

HEAD = b"\xff\xd8\xff\xe0" + bytes(16)  # what the crawl stage takes for a JPEG
FACE_COUNTS = {0: 0.36, 1: 0.54, 2: 0.05, 4: 0.05}  # as in a raw keyword crawl


def write_images(folder, count):
    """Write files that hold, in place of pixels, what `examine` is to find in them."""
    from support.made_up_hashes import HashMaker

    rng = np.random.default_rng(count)
    maker = HashMaker(rng, count)
    for first in range(0, count, 1000):
        faces = rng.choice([*FACE_COUNTS], min(1000, count - first), p=[*FACE_COUNTS.values()])
        found = (
            faces.tolist(),
            maker.fingerprints(np.maximum(faces, 1)).to_pylist(),
            maker.phashes(len(faces)).to_pylist(),
        )
        (inner := folder / str(first)).mkdir(parents=True)
        for number, image in enumerate(zip(*found, strict=True)):
            (inner / f"{number}.jpg").write_bytes(HEAD + pickle.dumps(image))


def examine(data, **_):
    count, fingerprint, phash = pickle.loads(data[len(HEAD) :])
    _sleep(0)
    if not count:
        return photos.ImageFaces(width=640, height=480)
    crop, dice = SimpleNamespace(to_bytes=lambda: b"crop"), random.Random(phash).random
    faces = {n: Face(100 * n, 50, 90, 110, *(dice() for _ in range(5)), True, crop, None) for n in range(count)}
    return photos.ImageFaces(faces, Status.FACES, None, 640, 480, fingerprint, b"thumbnail", phash)


def annotate(model, crops, emotions=True):
    _sleep(1, len(crops))
    return _one_row().take(np.zeros(len(crops), int))


@cache
def _one_row(real_examine=photos.examine, real_annotate=annotation.annotate):
    return real_annotate(Model.load(), [real_examine((PHOTOS / "collins.jpg").read_bytes()).faces[0].crop])


def install():
    """Call this before the stages are imported."""
    _one_row()
    for module, function in {photos: examine, annotation: annotate}.items():
        function.__module__ = module.__name__  # by which Spark sends it
        setattr(module, function.__name__, function)
    Crop.from_bytes = Thumbnail.from_bytes = staticmethod(lambda data: data)
    scenes.Scene.__init__, scenes.rough_map = lambda *_: None, lambda *_: _sleep(2)


def _sleep(kind, count=1):
    """`SLEEP_MS` gives the lengths for an image, a face and a pair of thumbnails."""
    if milliseconds := float(os.environ["SLEEP_MS"].split(",")[kind]):
        time.sleep(count * milliseconds / 1000)


if __name__ == "__main__":
    install()
    if sys.argv[1:2] == ["run"]:
        from emotionet_jobs.cli import main

        main()
    else:
        runpy.run_module("emotionet_jobs.worker_daemon", run_name="__main__")
