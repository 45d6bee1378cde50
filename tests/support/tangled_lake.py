"""A lake that grows by random commits over a few URLs and images, so that each tangles with earlier ones."""

import random

import pyarrow as pa

from emotionet_jobs.lake.reviews.ledger import Ledger
from emotionet_schemas.statuses import EXPLICIT
from emotionet_schemas.tables import TABLES

WORDS = [
    (None, None),
    ("joy.n.01", "joy"),
    ("joy.n.01", "joyfulness"),
    ("fear.n.01", "fear"),
    (None, 'a "holiday", too'),
]
BOX = {"y": 0, "width": 100, "height": 100}


class Tangle:
    """Each public method commits what one stage or command might. `lake` must have a run."""

    def __init__(self, lake, seed, urls=40, images=20):
        self.lake, self.random = lake, random.Random(seed)
        self.urls = [f"http://h{n % 2}.example.org/{n}.jpg" for n in range(urls)]
        self.images = [f"image{n}" for n in range(images)]
        self.model_id, self.clock = "first", 0
        self.filtered, self.kept, self.faces, self.videos = {}, [], [], []
        self._add("models", [{"model_id": self.model_id, "sequence": 0}])

    def grow(self, commits):
        moves = {self.sight: 4, self.download: 4, self.filter: 5, self.dedup: 5, self.annotate: 6, self.review: 2}
        moves |= {self.code_video: 1, self.forbid: 0.4}
        for move in self.random.choices(list(moves), list(moves.values()), k=commits):
            move()

    def sight(self):
        pick = self.random.choice
        rows = [
            dict(zip(("concept", "keyword"), pick(WORDS), strict=True))
            | {"url": url, "version": "", "crawl_id": pick("abc"), "screened": pick([None] * 30 + [EXPLICIT])}
            for url in self.random.sample(self.urls, 10)
        ]
        self._add("sightings", rows)

    def download(self):
        pick, rows = self.random.choice, []
        for url in self.random.sample(self.urls, 8):
            row = {"url": url, "version": pick(["", "", "", "later"]), "crawl_id": pick("abc"), "attempt": self._tick()}
            row["host"] = pick([url.split("/")[2]] * 30 + [None])
            # One picture is served so often that it becomes a placeholder.
            fetched = {"status": "fetched", "image_id": pick(self.images[:1] * 8 + self.images)}
            rows.append(row | pick([fetched] * 4 + [{"status": "failed", "detail": "HTTP 503"}]))
        self._add("downloads", rows)

    def filter(self):
        if (batch := self._next("images", "downloads")) is not None:
            new = {row["image_id"]: row for row in batch if row["image_id"] and row["image_id"] not in self.filtered}
            self.filtered |= {image: self.random.choice(["faces"] * 6 + ["no_face", "video"]) for image in new}
            self.videos += [image for image in new if self.filtered[image] == "video"]
            self._add("images", [row | {"status": self.filtered[image]} for image, row in new.items()])

    def dedup(self):
        if (batch := self._next("duplicates", "images")) is not None:
            rows = []
            for image in (row["image_id"] for row in batch if row["status"] == "faces"):
                if self.kept and self.random.random() < 0.3:
                    rows.append({"image_id": image, "duplicate_of": self.random.choice(self.kept), "detail": "resized"})
                else:
                    self.kept.append(image)
            self._add("duplicates", rows)

    def annotate(self):
        lake, pick = self.lake, self.random.choice
        if (number := lake.count("annotations", self.model_id)) < lake.count("duplicates"):
            rows = [
                {"image_id": image, "face_id": f"{image}-{n}", "model_id": self.model_id, "x": 30 * n, **BOX}
                | {"drawing": pick([False] * 4 + [True]), "emotion": pick(["happy", "sad", None]), "hidden": []}
                | pick([{"aus": [], "au04": 0, "au04_prob": 0.1}, {"aus": [12], "au12": 2, "au12_prob": 0.9}])
                for image in lake.read(lake.file("images", number))["image_id"].to_pylist()
                for n in range(self.random.randint(1, 2) * (image in self.kept))
            ]
            self.faces += rows
            self._add("annotations", rows, self.model_id)

    def review(self):
        if self.faces:
            face, pick = self.random.choice(self.faces), self.random.choice
            said = {"coder": pick("xy"), "verdict": pick(["accept", "reject", "reject", "withdraw"]), "emotion": "awed"}
            if face["image_id"] not in {row["value"] for row in self._rows("tombstones")}:
                Ledger(self.lake).add([face | said | {"levels": [(12, 3)], "aus": [12]}])

    def code_video(self):
        if self.videos:
            row = {"image_id": self.random.choice(self.videos), "model_id": self.model_id, "sequence": self._tick()}
            self._add("video_codings", [row | {"status": self.random.choice(["annotated", "no_face"])}])

    def forbid(self):
        self._add("tombstones", [{"kind": "image", "value": self.random.choice(self.images)}])

    def show_another_model(self):
        self.model_id = f"model{self._tick()}"
        self._add("models", [{"model_id": self.model_id, "sequence": self.clock}])

    def _tick(self):
        self.clock += 1
        return self.clock

    def _rows(self, table):
        return [row for name in self.lake.files(table) for row in self.lake.read(name).to_pylist()]

    def _next(self, table, upstream):
        lake, number = self.lake, self.lake.count(table)
        return lake.read(lake.file(upstream, number)).to_pylist() if number < lake.count(upstream) else None

    def _add(self, table, rows, model_id=None):
        self.lake.publish(table, self.lake.count(table, model_id), pa.Table.from_pylist(rows, TABLES[table]), model_id)
