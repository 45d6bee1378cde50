"""Measures a model on the test split of a labels CSV: how steady it is, how fast, and how OpenFace does beside it.

usage: python scripts/benchmarks/model.py LABELS.csv MODEL [--openface OPENFACE.csv]
MODEL should come from `emotionet train LABELS.csv`, which leaves the test split out.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits

from emotionet_jobs.training.dataset import labelled_face
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import TEST, level_matrix
from emotionet_schemas.facs import AUS, PAPER_AUS, au_column
from emotionet_udf.faces.face import Crop
from emotionet_udf.learning import metrics
from emotionet_udf.photos import examine
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.discriminant import UNCODED, Levels
from emotionet_udf.recognition.model import Model


def saved(image: Image.Image, kind: str = "BMP") -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=60)
    return file.getvalue()


CHANGES: dict[str, Callable[[Image.Image], bytes]] = {
    "mirrored": lambda image: saved(ImageOps.mirror(image)),
    "half size": lambda image: saved(image.reduce(2)),
    "greyscale": lambda image: saved(image.convert("L")),
    "JPEG quality 60": lambda image: saved(image, "JPEG"),
    "15 degree roll": lambda image: saved(image.rotate(15, Image.Resampling.BICUBIC)),
    "quarter size": lambda image: saved(image.reduce(4)),
}


def crop_of(data: bytes) -> Crop | None:
    face = labelled_face(examine(data))
    return face.crop if face else None


def coded(model: Model, crops: list[Crop | None]) -> Levels:
    """Return (images, AUS) intensities. An image without a face has no AU, and a null is absent."""
    levels = np.zeros((len(crops), len(AUS)), np.int32)
    table = annotate(model, [crop for crop in crops if crop]).select(list(map(au_column, AUS)))
    levels[[crop is not None for crop in crops]] = table.to_pandas().fillna(0)
    return levels


def accuracy(truth: Levels, present: metrics.Mask, levels: Levels) -> str:
    """Return the means over the paper's AUs."""
    cells = [(truth[:, at] != UNCODED, at) for at in map(AUS.index, PAPER_AUS)]
    f1 = [metrics.detection(truth[c] > 0, present[c], levels[c] * 1.0)["f1"] for c in cells]
    mae = [metrics.intensity(truth[c], levels[c])["mae"] for c in cells]
    return f"F1 {np.mean(f1):.3f}, MAE {np.mean(mae):.3f}; F1 by AU {np.round(f1, 2).tolist()}"


def openface(path: Path, images: list[str]) -> tuple[metrics.Mask, Levels]:
    table = pd.read_csv(path)
    table = table.set_index(table["image"].map(lambda image: str(path.parent.absolute() / image))).reindex(images)
    present, levels = (table.reindex(columns=[f"AU{au:02d}_{kind}" for au in AUS]).fillna(0) for kind in "cr")
    return present.to_numpy(bool), levels.round().to_numpy(np.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--openface", type=Path)
    arguments = parser.parse_args()
    model = Model.load(arguments.model)
    samples = [sample for sample in read_table(arguments.labels) if sample.split == TEST and sample.photo is not False]
    found = {at: crop for at, sample in enumerate(samples) if (crop := crop_of(Path(sample.path).read_bytes()))}
    paths, truth = [samples[at].path for at in found], level_matrix(samples, AUS)[list(found)]
    before = coded(model, list(found.values()))
    start = time.process_time()
    annotate(model, list(found.values()))
    print(
        f"{len(found)} faces in {len(samples)} photos, {1000 * (time.process_time() - start) / len(found):.2f} ms each"
    )
    print(f"unchanged: {accuracy(truth, before > 0, before)}")
    if arguments.openface:
        print(f"OpenFace: {accuracy(truth, *openface(arguments.openface, paths))}")
    for name, change in CHANGES.items():
        crops = [crop_of(change(Image.open(path).convert("RGB"))) for path in paths]
        after = coded(model, crops)
        changed = f"{np.mean((after > 0) != (before > 0)):.2%} of decisions changed, {crops.count(None)} faces lost"
        print(f"{name}: {changed}; {accuracy(truth, after > 0, after)}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
