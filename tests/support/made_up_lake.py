"""A lake of made-up rows, for measuring how queries and increments scale.

The tables agree with each other and come in batches, as a real run leaves them, so a run can add to the lake.
Every pointer leads to the bytes of one of the shipped photos.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import MODEL_FILES, Lake
from emotionet_jobs.lake.packs import CROPS, ORIGINALS, PackWriter
from emotionet_jobs.stages.filter import examine
from emotionet_schemas.facs import AUS, BASIC_EMOTIONS, EMOTIONS, NEUTRAL, PARTS, au_column
from emotionet_schemas.tables import CONCEPTS, FACE, POINTER, TABLES
from emotionet_udf.copies import hashes
from emotionet_udf.faces.detection import BLAZEFACE
from emotionet_udf.recognition.model import Model

WHEN = datetime(2026, 1, 1, tzinfo=UTC)
BATCHES_A_CRAWL = 50
FATES = {"faces": 0.72, "no_face": 0.14, "failed": 0.06, "blocked": 0.01, "near copy": 0.04, "exact copy": 0.03}
LICENCES = {
    None: None,
    "CC0 1.0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "CC BY 4.0": "https://creativecommons.org/licenses/by/4.0/",
    "CC BY-SA 4.0": "https://creativecommons.org/licenses/by-sa/4.0/",
    "CC BY-NC 2.0": "https://creativecommons.org/licenses/by-nc/2.0/",
}


def make_lake(location: Path, faces: int, batch: int = 5000, seed: int = 0) -> Lake:
    """Write batches of `batch` URLs until `expressions` has at least `faces` rows."""
    rng, model = np.random.default_rng(seed), Model.load()
    with runs.writing(Lake.open(location, create=True)) as lake:
        if lake.numbers("sightings"):
            raise SystemExit(f"{location} already holds rows")
        maker = Maker(lake, rng, model.id)
        lake.publish("concepts", 0, pa.Table.from_pylist(concepts.concept_rows(), CONCEPTS))
        number = 0
        while faces > 0:
            tables = maker.batch(number, batch)
            for name, rows in tables.items():
                lake.publish(name, number, rows, model.id if name == "annotations" else None)
            faces -= tables["annotations"]["drawing"].to_pylist().count(False)
            number += 1
        lake.publish_file(f"{MODEL_FILES}/{model.id}.npz", model.to_bytes())
        lake.publish("models", 0, table("models", 1, model_id=model.id, sequence=0, finished_at=WHEN, aus=[list(AUS)]))
    return lake


def table(name: str, length: int, **columns: Any) -> pa.Table:
    """Return a stored table's rows. A lone value fills its column, and a column left out is null."""
    return filled(TABLES[name], length, columns)


def filled(schema: pa.Schema, length: int, columns: dict[str, Any]) -> pa.Table:
    values = ((columns.get(field.name), field.type) for field in schema)
    many = (list, np.ndarray, pa.Array, pa.ChunkedArray)
    arrays = [value if isinstance(value, many) else pa.repeat(pa.scalar(value, kind), length) for value, kind in values]
    return pa.table(arrays, names=schema.names).cast(schema, safe=False)


def columns_of(rows: pa.Table) -> dict[str, Any]:
    return dict(zip(rows.column_names, rows.columns, strict=True))


class Maker:
    def __init__(self, lake: Lake, rng: np.random.Generator, model_id: str) -> None:
        self.rng, self.model_id = rng, model_id
        photos = [(PHOTOS / name).read_bytes() for name in ("collins.jpg", "hopper.jpg")]
        found = [examine(photo, BLAZEFACE) for photo in photos]
        with PackWriter(lake, ORIGINALS) as originals, PackWriter(lake, CROPS) as crops:
            self.original = originals.add("made-up", photos[0])
            self.thumbnail = crops.add("made-up.thumbnail", found[0].thumbnail)
            pointers = [crops.add("made-up", one.faces[0].crop.to_bytes()) for one in found]
        self.crops = pa.Table.from_pylist(pointers, POINTER)
        self.words = pa.Table.from_pylist(
            [{"concept": c.name, "keyword": c.lemmas[0]} for c in concepts.expand([concepts.ROOT])]
        )
        self.patterns = pa.Table.from_pylist([self._pattern() for _ in range(4096)])

    def batch(self, number: int, size: int) -> dict[str, pa.Table]:
        rng, crawl_id = self.rng, f"made-up-{number // BATCHES_A_CRAWL}"
        fate = rng.choice(list(FATES), size, p=list(FATES.values()))
        fate[0] = "faces"
        fetched, kept = ~np.isin(fate, ["failed", "blocked"]), np.flatnonzero(fate == "faces")
        ids, original = np.array([rng.bytes(16).hex() for _ in range(size)], object), rng.choice(kept, size)
        ids[fate == "exact copy"] = ids[original[fate == "exact copy"]]
        hosts = np.array([f"img{n}.example.org" for n in rng.zipf(1.3, size) % 20_000], object)
        urls = np.array([f"https://{host}/photos/{rng.bytes(12).hex()}.jpg" for host in hosts], object)
        downloads = table(
            "downloads", size, url=urls, version="", host=hosts, crawl_id=crawl_id, attempt=1, transient=False,
            image_id=np.where(fetched, ids, None), status=np.where(fetched, "fetched", fate), fetched_at=WHEN,
            detail=[{"failed": "HTTP 404", "blocked": "robots.txt forbids it"}.get(one) for one in fate],
            **{name: np.where(fetched, value, None) for name, value in self.original.items()},
        )  # fmt: skip
        new = fetched & (fate != "exact copy")
        counts = np.where(fate == "no_face", 0, rng.geometric(0.8, size))[new]
        face_ids = [f"{image}-{n}" for image, count in zip(ids[new], counts, strict=True) for n in range(count)]
        faces, shown = self._faces(face_ids), counts > 0
        prints = np.full(len(counts), None)
        prints[shown] = self._fingerprints(counts[shown])
        images = table(
            "images", len(counts), image_id=ids[new], url=urls[new], crawl_id=crawl_id, width=1024, height=768,
            status=np.where(shown, "faces", "no_face"), detail=np.where(shown, None, "no face"), fingerprint=prints,
            faces=pa.ListArray.from_arrays(np.r_[0, counts.cumsum()], faces.to_struct_array().combine_chunks()),
            **{name: np.where(shown, value, None) for name, value in self.thumbnail.items()},
        )  # fmt: skip
        near = fate == "near copy"
        duplicates = table(
            "duplicates", near.sum(), image_id=ids[near], duplicate_of=ids[original[near]], detail="near copy"
        )
        owner = np.repeat(np.flatnonzero(new), counts)
        annotations = table(
            "annotations", len(owner), image_id=ids[owner], url=urls[owner], crawl_id=crawl_id,
            model_id=self.model_id, **columns_of(faces), **self._codings(len(owner)),
        ).filter(~near[owner])  # fmt: skip
        sightings = self._sightings(urls, crawl_id)
        names = ("sightings", "downloads", "images", "duplicates", "annotations")
        return dict(zip(names, (sightings, downloads, images, duplicates, annotations), strict=True))

    def _sightings(self, urls: np.ndarray, crawl_id: str) -> pa.Table:
        """One sighting of each URL, and a second, under another concept, of every tenth."""
        rng, seen = self.rng, np.r_[np.arange(len(urls)), np.arange(0, len(urls), 10)]
        word, licence = rng.integers(len(self.words), size=len(urls)), rng.integers(len(LICENCES), size=len(urls))
        words = self.words.take((word[seen] + (np.arange(len(seen)) >= len(urls))) % len(self.words))
        return table(
            "sightings", len(seen), url=urls[seen], version="", source="list", crawl_id=crawl_id, seen_at=WHEN,
            page=pc.replace_substring(pa.array(urls[seen]), ".jpg", ".html"), rank=seen, **columns_of(words),
            caption=pc.binary_join_element_wise("A made-up picture of", words["keyword"], " "),
            licence=pa.array(list(LICENCES)).take(licence[seen]),
            licence_url=pa.array(list(LICENCES.values())).take(licence[seen]),
            author=[f"Photographer {n}" for n in rng.integers(100_000, size=len(urls))[seen]],
        )  # fmt: skip

    def _fingerprints(self, face_counts: np.ndarray) -> list[bytes]:
        """Hash random vectors as a real image's views are hashed: the whole picture, then up to three faces."""
        views = 1 + np.minimum(face_counts, 3)
        starts = views.cumsum() - views
        vectors = self.rng.standard_normal((2, views.sum(), hashes.DIMENSIONS), np.float32)
        hashed = hashes.of(vectors, np.isin(np.arange(views.sum()), starts))
        return [own.tobytes() for own in np.split(hashed, starts[1:])]

    def _faces(self, face_ids: list[str]) -> pa.Table:
        rng, n = self.rng, len(face_ids)
        height = rng.integers(30, 400, n)
        columns = {"face_id": face_ids, "x": rng.integers(600, size=n), "y": rng.integers(300, size=n)}
        columns |= {"width": height * 5 // 6, "height": height, "viola_jones": rng.random(n) < 0.9}
        columns |= {name: rng.normal(0, 15, n) for name in ("yaw", "pitch", "roll")}
        columns |= {name: rng.uniform(0.5, 1, n) for name in ("detector_score", "mesh_score")}
        return filled(FACE, n, columns | columns_of(self.crops.take(rng.integers(len(self.crops), size=n))))

    def _codings(self, n: int) -> dict[str, Any]:
        rng = self.rng
        columns = columns_of(self.patterns.take(rng.integers(len(self.patterns), size=n)))
        for name in map(au_column, AUS):
            levels = columns[name].to_numpy()
            absent, unseen = levels == 0, np.isnan(levels)
            columns[f"{name}_prob"] = pa.array(rng.uniform(0.5, 1, n) - 0.5 * absent, mask=unseen)
            columns[f"{name}_likelihood"] = pa.array(-rng.exponential(2, n), mask=absent | unseen)
            columns[f"{name}_intensity"] = pa.array(abs(levels - rng.uniform(0, 0.4, n)), mask=unseen)
        sure, basic = rng.uniform(0.5, 1, n), columns["basic_emotion"].to_numpy()
        columns |= {f"{name}_prob": np.where(basic == name, sure, (1 - sure) / 7) for name in BASIC_EMOTIONS}
        unnamed = columns["emotion"].is_null().to_numpy()
        return columns | {"emotion_prob": pa.array(sure, mask=unnamed), "drawing": rng.random(n) < 0.02}

    def _pattern(self) -> dict[str, Any]:
        """Return the AUs and emotions of one face: a smile, another row of Table 1 or neither, and stray AUs."""
        rng, rows = self.rng, list(EMOTIONS.values())
        base = [EMOTIONS["happy"], rows[rng.integers(len(rows))], ()][rng.integers(3)]
        hidden = [part for part in PARTS if rng.random() < 0.02]
        seen = [au for au in AUS if not any(au in PARTS[part] for part in hidden)]
        aus = [au for au in seen if au in base or rng.random() < 0.06]
        matches = [name for name, pattern in EMOTIONS.items() if set(pattern) <= set(aus)]
        emotion = max(matches, key=lambda name: len(EMOTIONS[name]), default=None if aus or hidden else NEUTRAL)
        basic = emotion and next((name for name in BASIC_EMOTIONS if name[:3] in emotion), "surprised")
        levels = {au_column(au): int(rng.integers(1, 6)) if au in aus else 0 if au in seen else None for au in AUS}
        names = {"emotion": emotion, "emotions": matches, "prototype": emotion, "basic_emotion": basic}
        return {"aus": aus, "hidden": hidden, **names, **levels}
