"""A lake of five faces, by a model that knows few AUs, one of them unusual, and sees hidden parts and looks."""

import dataclasses

import numpy as np
import pyarrow as pa

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import CROPS, PackWriter
from emotionet_schemas.facs import PARTS, au_column
from emotionet_schemas.tables import tables
from emotionet_udf.faces.detection import read_faces

AUS = [1, 4, 12, 25, 27]
# Each face's levels (None is present but not graded), hidden parts, emotion, its probability, prototype and concepts.
FACES = {
    "grin": ({12: 4, 25: 2, 27: None}, [], "happy", 0.8, "happy", ["happiness.n.01", "happiness.n.02"]),
    "closed": ({12: 2}, [], "happy", 0.999, None, ["gladness.n.01"]),
    "faint": ({1: 1, 12: 1}, [], "happy", 0.6, None, []),
    "fringe": ({12: 3, 25: 3}, ["brows"], "happy", 0.7, "happy", []),
    "masked": ({4: 3}, ["nose", "mouth", "chin"], None, None, None, []),
}


def covered_lake(path):
    schemas, crop = tables(AUS), read_faces((PHOTOS / "collins.jpg").read_bytes())[1][0].crop
    cut = dataclasses.replace(crop, outline=np.float32([[48, -9], [999, -9], [999, 999], [48, 999]]))
    rows = {"annotations": [], "sightings": [], "downloads": [], "images": [], "concepts": concepts.concept_rows()}
    rows["models"] = [{"model_id": "few", "sequence": 0, "aus": AUS}]
    with runs.writing(Lake.open(path, create=True)) as lake:
        with PackWriter(lake, CROPS) as crops:
            pointers = {name: crops.add(name, (cut if name == "fringe" else crop).to_bytes()) for name in FACES}
        for name, (levels, hidden, emotion, prob, prototype, found_under) in FACES.items():
            image = {"image_id": name, "url": (path.parent / "my photos" / f"{name}.jpg").as_uri(), "version": ""}
            rows["downloads"].append(image | {"status": "fetched", "attempt": 1})
            rows["images"].append(image | {"status": "faces"} | pointers[name])
            rows["sightings"] += [image | {"concept": concept} for concept in found_under]
            face = {"face_id": name, "width": 99, "model_id": "few", "drawing": False, "aus": list(levels)}
            face |= {"hidden": hidden, "emotion": emotion, "emotion_prob": prob, "emotions": [], "prototype": prototype}
            face |= {"basic_emotion": emotion, "happy_prob": prob}
            for au in set(AUS).difference(*(PARTS[part] for part in hidden)):
                column, level = au_column(au), levels.get(au, 0)
                face |= {column: level, f"{column}_prob": 0.1 if level == 0 else 0.9}
                face[f"{column}_intensity"] = None if level is None else level + 0.25
            rows["annotations"].append(image | face | pointers[name])
        for name, table in rows.items():
            lake.publish(name, 0, pa.Table.from_pylist(table, schemas[name]), "few" if name == "annotations" else None)
    return Lake.open(path)
