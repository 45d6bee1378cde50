"""A small lake, written row by row, with one of each odd thing that a real one gathers."""

import pyarrow as pa

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import CROPS, PackWriter
from emotionet_schemas.facs import AUS, au_column
from emotionet_schemas.tables import TABLES
from emotionet_udf.faces.detection import read_faces

CAPTION = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
KEYWORD = "o'neil\"><b>x"
AUTHOR = '=HYPERLINK("https://example.org")'
SCRIPT_LINK = "javascript:document.title='run'"
CC_BY = "https://creativecommons.org/licenses/by/4.0/"
YAWN = {"concept": "yawn.v.01", "lemmas": ["yawn", "gape"], "lineage": ["yawn.v.01"]}


def url(name):
    return f"https://example.org/{name}.jpg"


def odd_lake(path, model_id="new"):
    rows = {name: [] for name in TABLES}

    def seen(name, **columns):
        rows["sightings"].append({"url": url(name), "version": "", "source": "list", "crawl_id": "one"} | columns)

    def tried(name, status, image_id=None, **columns):
        row = {"url": url(name), "version": "", "host": "example.org", "attempt": 1, "crawl_id": "one"}
        rows["downloads"].append(row | {"status": status, "image_id": image_id} | columns)

    def image(name, status="faces", detail=None, **sighting):
        seen(name, **sighting)
        tried(name, "fetched", name)
        rows["images"].append({"image_id": name, "url": url(name), "status": status, "detail": detail} | pointer)

    def face(name, levels, emotion=None, number=0, prob=0.9, **columns):
        row = {"face_id": f"{name}-{number}", "image_id": name, "url": url(name), "crawl_id": "one", **pointer}
        row |= {"width": 100, "height": 120, "yaw": 0, "pitch": 0, "roll": 0, "model_id": model_id, "drawing": False}
        row |= {au_column(au): levels.get(au, 0) for au in AUS} | {"aus": sorted(levels)}
        row |= {f"{au_column(au)}_prob": prob if au in levels else 0.1 for au in AUS}
        if not model_id.endswith("_aus"):
            row |= {"emotion": emotion, "emotion_prob": emotion and prob, "emotions": [emotion] if emotion else []}
        rows["annotations"].append(row | columns)

    with runs.writing(Lake.open(path, create=True)) as lake:
        with PackWriter(lake, CROPS) as crops:
            pointer = crops.add("crop", read_faces((PHOTOS / "collins.jpg").read_bytes())[1][0].crop.to_bytes())

        image("smile", keyword="joy", concept="joy.n.01", author="Unlicensed", caption="not this one")
        seen("smile", source="commons", keyword="pride", concept="pride.n.01", licence="CC BY 4.0", licence_url=CC_BY)
        face("smile", {6: 2, 12: 3, 25: 3}, "happy", prob=0.8)
        face("smile", {12: 5, 25: 1}, "happy", number=1, prob=0.95, yaw=-40, width=50)
        face("smile", {}, number=2, drawing=True)
        face("smile", {4: 1}, model_id="old")
        seen("same-bytes", keyword="holiday")
        tried("same-bytes", "fetched", "smile")
        image("smaller", keyword="worry", concept="concern.n.02", licence="CC0 1.0", author="Copier")
        rows["duplicates"].append({"image_id": "smaller", "duplicate_of": "smile", "detail": "resized"})

        hostile = {"caption": CAPTION, "author": AUTHOR, "page": SCRIPT_LINK, "licence_url": SCRIPT_LINK}
        image("hostile", keyword=KEYWORD, licence="CC BY-NC 2.0", **hostile)
        face("hostile", {1: 3, 4: None}, crawl_id="two")  # AU 4 is present, and not graded
        seen("hostile", keyword="yawn", concept="yawn.v.01", crawl_id="two")

        image("missing0", keyword="fear", concept="fear.n.01")
        face("missing0", {}, "neutral")
        tried("missing0", "fetched", "missing0", host=None, version="a file", attempt=0)  # which keeps its face in view
        for n in range(1, 5):
            seen(f"missing{n}", keyword="anger", concept="anger.n.01")
            tried(f"missing{n}", "fetched", "missing0")

        seen("retried")
        tried("retried", "failed", detail="HTTP 503")
        tried("retried", "failed", detail="HTTP 503", attempt=2)
        tried("retried", "blocked", detail="robots.txt", attempt=2, version="later")  # two versions in one batch
        image("rocket", "no_face", "no face")
        image("cartoon")
        face("cartoon", {12: 5}, drawing=True)
        image("unwanted")
        face("unwanted", {12: 5, 25: 5}, "happy")
        rows["tombstones"].append({"kind": "image", "value": "unwanted"})
        seen("unfetched")
        seen("unfiltered")
        tried("unfiltered", "fetched", "unfiltered")
        image("uncoded")
        face("uncoded", {4: 1}, model_id="old")

        rows["concepts"] = [*concepts.concept_rows(), YAWN]
        rows["models"] = [{"model_id": "old", "sequence": 0}, {"model_id": model_id, "sequence": 1}]
        faces = rows.pop("annotations")
        for model in ("old", model_id):
            own = [row for row in faces if row["model_id"] == model]
            lake.publish("annotations", 0, pa.Table.from_pylist(own, TABLES["annotations"]), model)
        for name, table in rows.items():
            if table:
                lake.publish(name, 0, pa.Table.from_pylist(table, TABLES[name]))
    return Lake.open(path)
