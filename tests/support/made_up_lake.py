"""A lake of made-up rows, for measuring how queries and increments scale.

The tables agree with each other and come in batches, as a real run leaves them, so a run can add to the lake.
Every pointer leads to the real bytes of one of a few photos. A tenth of the URLs are under `LARGE_DOMAIN`.
"""

from collections.abc import Iterable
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
from emotionet_jobs.stages.filter import stamp
from emotionet_schemas.facs import AUS, BASIC_EMOTIONS, EMOTIONS, NEUTRAL, PARTS, au_column
from emotionet_schemas.statuses import EXPLICIT
from emotionet_schemas.tables import CONCEPTS, FACE, POINTER, TABLES
from emotionet_schemas.views import PLACEHOLDER_URLS
from emotionet_udf.faces.detection import BLAZEFACE
from emotionet_udf.photos import examine
from emotionet_udf.recognition.model import Model
from support.made_up_hashes import HashMaker, hexadecimal

WHEN = datetime(2026, 1, 1, tzinfo=UTC)
BATCHES_A_CRAWL = 50
FATES = {"faces": 0.72, "no_face": 0.14, "failed": 0.06, "blocked": 0.01, "near copy": 0.04, "exact copy": 0.03}
FLAGGED_EVERY, PLACEHOLDER_EVERY = 2000, 4000  # images with faces, within a batch
RETRIED = 0.02
LARGE_DOMAIN = "example.net"
HOSTS = pa.array([*(f"cdn{n}.{LARGE_DOMAIN}" for n in range(4)), *(f"img{n}.example.org" for n in range(20_000))])
SHIPPED = (PHOTOS / "collins.jpg", PHOTOS / "hopper.jpg")
LICENCES = {
    None: None,
    "CC0 1.0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "CC BY 4.0": "https://creativecommons.org/licenses/by/4.0/",
    "CC BY-SA 4.0": "https://creativecommons.org/licenses/by-sa/4.0/",
    "CC BY-NC 2.0": "https://creativecommons.org/licenses/by-nc/2.0/",
}


def make_lake(location: Path, faces: int, batch: int = 5000, seed: int = 0, photos: Iterable[Path] = SHIPPED) -> Lake:
    """Write batches of `batch` URLs until `expressions` has at least `faces` rows."""
    rng, model = np.random.default_rng(seed), Model.load()
    with runs.writing(Lake.open(location, create=True)) as lake:
        if lake.numbers("sightings"):
            raise SystemExit(f"{location} already holds rows")
        maker = Maker(rng, model.id, stored(lake, photos), HashMaker(rng, faces))
        lake.publish("concepts", 0, pa.Table.from_pylist(concepts.concept_rows(), CONCEPTS))
        number = 0
        while maker.faces < faces:
            for name, rows in maker.batch(number, batch).items():
                lake.publish(name, number, rows, model.id if name == "annotations" else None)
            number += 1
        lake.publish_file(f"{MODEL_FILES}/{model.id}.npz", model.to_bytes())
        lake.publish("models", 0, table("models", 1, model_id=model.id, sequence=0, finished_at=WHEN, aus=[list(AUS)]))
    return lake


def stored(lake: Lake, photos: Iterable[Path]) -> list[pa.Table]:
    """Store the photos that have one face. Return the pointers to their originals, thumbnails and crops."""
    rows = []
    with PackWriter(lake, ORIGINALS) as originals, PackWriter(lake, CROPS) as crops:
        for data in map(Path.read_bytes, photos):
            if len((found := examine(data, fingerprinted=True)).faces) == 1:
                parts = (originals, data), (crops, found.thumbnail), (crops, found.faces[0].crop.to_bytes())
                rows.append([pack.add("made-up", part) for pack, part in parts])
    if not rows:
        raise SystemExit("none of the photos has exactly one face")
    return [pa.Table.from_pylist(list(pointers), POINTER) for pointers in zip(*rows, strict=True)]


def joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*(pa.array(p).cast("string") if type(p) is np.ndarray else p for p in parts), "")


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
    def __init__(self, rng: np.random.Generator, model_id: str, pointers: list[pa.Table], hashes: HashMaker) -> None:
        self.rng, self.model_id, self.hashes = rng, model_id, hashes
        self.originals, self.thumbnails, self.crops = pointers
        self.words = pa.Table.from_pylist(
            [{"concept": c.name, "keyword": c.lemmas[0]} for c in concepts.expand([concepts.ROOT])]
        )
        self.patterns = pa.Table.from_pylist([self._pattern() for _ in range(4096)])
        self.earlier: list[pa.Table] = []  # a sample of the kept images, which later batches copy
        self.faces = 0  # the rows of `expressions` so far

    def batch(self, number: int, size: int) -> dict[str, pa.Table]:
        rng, crawl_id = self.rng, f"made-up-{number // BATCHES_A_CRAWL}"
        fate = rng.choice(list(FATES), size, p=list(FATES.values()))
        fate[0] = "faces"
        kept, near, exact = (fate == name for name in ("faces", "near copy", "exact copy"))
        flagged, placeholders = (np.flatnonzero(kept)[n - 1 :: n] for n in (FLAGGED_EVERY, PLACEHOLDER_EVERY))
        own, host = self._contents(size), np.where(rng.random(size) < 0.1, rng.integers(4, size=size), -1)
        host[host < 0] = 4 + rng.zipf(1.1, (host < 0).sum()) % 20_000
        # A copy repeats an earlier image: of this batch, or in time as often of another.
        plain = np.setdiff1d(np.flatnonzero(kept), [*flagged, *placeholders])
        source = plain[(np.searchsorted(plain, np.arange(size)) * rng.random(size)).astype(int)]
        known = pa.concat_tables([own, *self.earlier])
        of_another = rng.random(size) < min(0.5, len(known) / size - 1)
        source[of_another] = rng.integers(size, len(known), of_another.sum())
        for placeholder in placeholders:
            again = placeholder + np.flatnonzero(exact[placeholder:])[:PLACEHOLDER_URLS]
            source[again], host[again] = placeholder, host[placeholder]
        self.earlier = [pa.concat_tables([*self.earlier, own.take(plain[:20])]).combine_chunks()]
        content = known.take(np.where(near | exact, source, np.arange(size)))
        ids, hosts = pc.if_else(exact, content["image_id"], own["image_id"]), HOSTS.take(host)
        urls = joined("https://", hosts, "/photos/", hexadecimal(rng.bytes(12 * size), 12), ".jpg")
        rows = content.set_column(0, "image_id", ids).append_column("url", urls).append_column("host", hosts)
        new = kept | near | (fate == "no_face")
        images, owner = self._images(rows.filter(new), (kept | near)[new], crawl_id)
        owner = np.flatnonzero(new)[owner]
        faces = pa.Table.from_struct_array(pc.list_flatten(images["faces"]))
        annotations = table(
            "annotations", len(owner), crawl_id=crawl_id, model_id=self.model_id, **columns_of(faces),
            **columns_of(rows.select(["image_id", "url", "phash"]).take(owner)), **self._codings(len(owner)),
        ).filter(kept[owner])  # fmt: skip
        self.faces += (np.isin(owner[kept[owner]], plain) & ~annotations["drawing"].to_numpy()).sum()
        duplicates = table("duplicates", size, image_id=ids, duplicate_of=content["image_id"], detail="near copy")
        return {
            "sightings": self._sightings(urls, flagged, crawl_id),
            "downloads": self._downloads(rows, fate, crawl_id),
            "images": images,
            "duplicates": duplicates.filter(near).sort_by("image_id"),
            "annotations": annotations,
        }

    def _contents(self, size: int) -> pa.Table:
        """Return new images: their ids, which real photo stands for each, how many faces it has, and its hashes."""
        rng = self.rng
        counts = rng.geometric(0.8, size)
        columns = {"image_id": hexadecimal(rng.bytes(16 * size), 16), "photo": rng.integers(len(self.crops), size=size)}
        hashed = {"fingerprint": self.hashes.fingerprints(counts), "phash": self.hashes.phashes(size)}
        return pa.table(columns | {"count": counts} | hashed)

    def _downloads(self, rows: pa.Table, fate: np.ndarray, crawl_id: str) -> pa.Table:
        lost, retried = np.isin(fate, ["failed", "blocked"]), self.rng.random(len(fate)) < RETRIED
        common = {"url": rows["url"], "host": rows["host"], "version": "", "crawl_id": crawl_id, "fetched_at": WHEN}
        first = table("downloads", len(fate), **common, attempt=1, transient=True, status="failed", detail="HTTP 503")
        last = table(
            "downloads", len(fate), **common, attempt=1 + retried, transient=False,
            image_id=pc.if_else(lost, None, rows["image_id"]), status=np.where(lost, fate, "fetched"),
            detail=pa.array(["HTTP 404", "robots.txt forbids it"]).take(pa.array((fate == "blocked") * 1, mask=~lost)),
            **columns_of(self.originals.take(pc.if_else(lost, None, rows["photo"]))),
        )  # fmt: skip
        return pa.concat_tables([first.filter(retried), last])

    def _images(self, rows: pa.Table, shown: np.ndarray, crawl_id: str) -> tuple[pa.Table, np.ndarray]:
        """Return the rows of `images`, and the row of each of their faces."""
        counts = rows["count"].to_numpy() * shown
        owner, starts = np.repeat(np.arange(len(counts)), counts), np.r_[0, counts.cumsum()]
        face_ids = joined(rows["image_id"].take(owner), "-", np.arange(len(owner)) - starts[owner])
        faces = self._faces(face_ids, rows["photo"].take(owner)).to_struct_array().combine_chunks()
        with_faces = rows.take(pa.array(np.arange(len(shown)), mask=~shown))
        return table(
            "images", len(counts), image_id=rows["image_id"], url=rows["url"], crawl_id=crawl_id, width=1024,
            height=768, status=pc.if_else(shown, "faces", "no_face"), detail=pc.if_else(shown, None, "no face"),
            faces=pa.ListArray.from_arrays(starts, faces), detector=stamp(BLAZEFACE), phash=with_faces["phash"],
            fingerprint=with_faces["fingerprint"], **columns_of(self.thumbnails.take(with_faces["photo"])),
        ), owner  # fmt: skip

    def _sightings(self, urls: pa.Array, flagged: np.ndarray, crawl_id: str) -> pa.Table:
        """One sighting of each URL, and a second, under another concept, of every tenth and of the flagged."""
        rng, size = self.rng, len(urls)
        seen = np.r_[np.arange(size), np.union1d(np.arange(0, size, 10), flagged)]
        word, licence = rng.integers(len(self.words), size=size), rng.integers(len(LICENCES), size=size)
        second, urls = np.arange(len(seen)) >= size, urls.take(seen)
        words = self.words.take((word[seen] + second) % len(self.words))
        return table(
            "sightings", len(seen), url=urls, version="", source="list", crawl_id=crawl_id, seen_at=WHEN,
            page=pc.replace_substring(urls, ".jpg", ".html"), rank=seen, **columns_of(words),
            caption=joined("A made-up picture of ", words["keyword"]),
            screened=pc.if_else(second & np.isin(seen, flagged), EXPLICIT, None),
            licence=pa.array(list(LICENCES)).take(licence[seen]),
            licence_url=pa.array(list(LICENCES.values())).take(licence[seen]),
            author=joined("Photographer ", rng.integers(100_000, size=size)[seen]),
        )  # fmt: skip

    def _faces(self, face_ids: pa.Array, photos: pa.Array) -> pa.Table:
        rng, n = self.rng, len(face_ids)
        height = rng.integers(30, 400, n)
        columns = {"face_id": face_ids, "x": rng.integers(600, size=n), "y": rng.integers(300, size=n)}
        columns |= {"width": height * 5 // 6, "height": height, "viola_jones": rng.random(n) < 0.9}
        columns |= {name: rng.normal(0, 15, n) for name in ("yaw", "pitch", "roll")}
        columns |= {name: rng.uniform(0.5, 1, n) for name in ("detector_score", "mesh_score")}
        return filled(FACE, n, columns | columns_of(self.crops.take(photos)))

    def _codings(self, n: int) -> dict[str, Any]:
        rng = self.rng
        columns = columns_of(self.patterns.take(rng.integers(len(self.patterns), size=n)))
        for name in map(au_column, AUS):
            levels = columns[name].to_numpy()
            absent, unseen = levels == 0, np.isnan(levels)
            columns[f"{name}_prob"] = pa.array(rng.uniform(0.5, 1, n) - 0.5 * absent, mask=unseen)
            columns[f"{name}_likelihood"] = pa.array(-rng.exponential(2, n), mask=absent | unseen)
            columns[f"{name}_intensity"] = pa.array(abs(levels - rng.uniform(0, 0.4, n)), mask=unseen)
        sure, basic = rng.uniform(0.5, 1, n), columns["basic_emotion"].fill_null("")
        columns |= {f"{name}_prob": np.where(pc.equal(basic, name), sure, (1 - sure) / 7) for name in BASIC_EMOTIONS}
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
