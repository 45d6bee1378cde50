"""Makes exports with no JVM, and reads each layout back as its users would."""

import json
import os
import tempfile

import pandas as pd

from support import one_process

# `datasets` reads these when it is imported. It then opens local folders only, and reports nothing.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
_CACHE = tempfile.TemporaryDirectory(prefix="datasets-")
os.environ["HF_HOME"] = _CACHE.name

TABLES = {"crops": "labels.csv", "manifest": "manifest.csv", "openface": "openface.csv", "stimuli": "stimuli.csv"}
LAYOUTS = [*TABLES, "huggingface", "webdataset"]


def refusal(lake, out, *options):
    return one_process.emotionet("export", "--lake", lake, "--out", out, *options)


def export(lake, out, *options):
    assert refusal(lake, out, *options) is None
    return out


def load(path, **options):
    import datasets

    assert datasets.config.HF_HUB_OFFLINE
    return datasets.load_dataset(str(path), **options)


def facts(folder):
    return json.loads((folder / "datasheet.json").read_text(encoding="utf-8"))


def rows(folder):
    """Return an export's rows by `face_id`."""
    if (layout := facts(folder)["layout"]) in TABLES:
        return pd.read_csv(folder / TABLES[layout], index_col="face_id")
    splits = load(folder).values()
    found = (split["json"] if layout == "webdataset" else split.remove_columns("image") for split in splits)
    return pd.DataFrame([row for split in found for row in split]).set_index("face_id")
