"""Fine-tunes the network that stands beside KSDA, on a labels CSV less its test split. Only this needs torch.

usage: python scripts/generate/make_network.py LABELS.csv OUT.npz [--epochs N]
It needs `pip install torch safetensors huggingface_hub`, and downloads timm/resnet18.a1_in1k (Apache-2.0).
Then `emotionet train LABELS.csv --network OUT.npz --out MODEL` makes a model of it.
"""

import argparse
from pathlib import Path

import numpy as np
import resnet
from drawn import second_look
from lessons import Lessons

from emotionet_jobs.training.dataset import digest_of, labelled_face
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import TEST
from emotionet_jobs.training.trainer import label_levels
from emotionet_udf.features.network import Network, view
from emotionet_udf.learning.fitting import LEAST_TO_SCREEN
from emotionet_udf.photos import examine
from emotionet_udf.recognition.model import DRAWING, save_network

_CALIBRATION_FACES = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=28)
    arguments = parser.parse_args()
    samples = read_table(arguments.labels)
    tested = {sample.subject for sample in samples if sample.split == TEST}
    samples = [sample for sample in samples if sample.subject not in tested]
    labels, levels = label_levels(samples)
    crops, digests = {}, []
    for at in np.flatnonzero((levels >= 0).any(axis=1)):
        data = Path(samples[at].path).read_bytes()
        if face := labelled_face(examine(data)):
            crops[at] = face.crop
            digests.append(digest_of(data))
    print(f"{len(crops):,} faces in {len(samples):,} images", flush=True)
    greys, meshes = np.stack([c.grey() for c in crops.values()]), np.stack([c.landmarks for c in crops.values()])
    levels = levels[list(crops)]
    net = resnet.fine_tune(Lessons(greys, meshes, labels, levels), arguments.epochs)
    few = [view(grey) for grey in greys[:: 1 + len(greys) // _CALIBRATION_FACES]]
    arrays = resnet.quantised(net, resnet.tensor(few)) | resnet.head(net)
    drawn = levels[:, labels.index(DRAWING)]
    if min((drawn > 0).sum(), (drawn == 0).sum()) >= LEAST_TO_SCREEN:
        arrays |= second_look(greys[drawn >= 0], drawn[drawn >= 0] > 0)
    seen = np.unique(np.frombuffer(b"".join(digests), "<u8"))
    save_network(Network(arrays | {"labels": np.array(labels), "seen": seen}), arguments.out)


if __name__ == "__main__":
    main()
