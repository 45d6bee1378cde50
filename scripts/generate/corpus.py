"""Makes many distinct images from a few, for benchmarks in which every face must really be processed.

Each keeps its source's format, size and progressiveness. It is bent by a smooth random field, enough that it is no
near-duplicate of its source or its siblings.

usage: python scripts/generate/corpus.py PHOTOS OUT COUNT [MEGAPIXELS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin

from emotionet_udf.faces.detection import read_faces


def bend(image: Image.Image, face_width: float, seed: int) -> Image.Image:
    rng = np.random.default_rng(seed)
    width, height = image.size
    grid = max(2, round(2.5 * height / face_width)), max(2, round(2.5 * width / face_width))
    dx, dy = (
        cv2.resize(
            rng.normal(0, 0.035 * face_width, grid).astype(np.float32), image.size, interpolation=cv2.INTER_CUBIC
        )
        for _ in range(2)
    )
    dx += np.arange(width, dtype=np.float32)
    dy += np.arange(height, dtype=np.float32)[:, None]
    pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return Image.fromarray(cv2.remap(pixels, dx, dy, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT))


def write_variants(source: Path, out: Path, seeds: range, megapixels: float | None) -> None:
    cv2.setNumThreads(1)
    widths = [face.width for face in read_faces(source.read_bytes())[1]]
    with Image.open(source) as image:
        options = {}
        if image.format == "JPEG" and image.mode == "RGB":
            options = {
                "qtables": image.quantization,
                "subsampling": JpegImagePlugin.get_sampling(image),
                "progressive": bool(image.info.get("progressive")),
            }
        upright = ImageOps.exif_transpose(image)
        folder = out / source.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            bent = bend(upright, float(np.median(widths)) if widths else max(image.size) / 4, seed)
            if megapixels:
                bent = ImageOps.scale(bent, (megapixels * 1e6 / bent.width / bent.height) ** 0.5)
            bent.save(folder / f"{seed}{source.suffix}", image.format, **options)


def make_corpus(photos: Path, out: Path, count: int, megapixels: float | None = None) -> None:
    sources = sorted(path for path in photos.rglob("*") if path.is_file())
    sources = [sources[index] for index in np.random.default_rng(0).permutation(len(sources))]
    with ProcessPoolExecutor() as pool:
        seeds = [range(first, count, len(sources)) for first in range(len(sources))]
        list(pool.map(write_variants, sources, repeat(out), seeds, repeat(megapixels)))


if __name__ == "__main__":
    make_corpus(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), *map(float, sys.argv[4:]))
