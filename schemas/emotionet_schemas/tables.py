"""The stored tables. docs/tables.md describes each column."""

from collections.abc import Iterable

import pyarrow as pa

from emotionet_schemas.coding import coding
from emotionet_schemas.series import BOX, EPISODE, frame_columns

FORMAT_VERSION = 2

_TEXT, _INT, _REAL, _FLAG = pa.string(), pa.int32(), pa.float32(), pa.bool_()
_TIME = pa.timestamp("us", tz="UTC")


def _texts(*names: str) -> list[pa.Field]:
    return [pa.field(name, _TEXT) for name in names]


# Bytes live in tar files beside the tables. `pack` is relative to the lake.
POINTER = pa.schema([("pack", _TEXT), ("pack_offset", pa.int64()), ("pack_length", pa.int64())])

# `lineage` is the concept and everything above it.
CONCEPTS = pa.schema(
    [*_texts("concept", "gloss"), *((name, pa.list_(_TEXT)) for name in ("lemmas", "parents", "lineage"))]
)

FILE_URL = "^(file|s3):"  # of a file in one of the user's folders

# `version` tells the states of a local file apart. It is empty for a web address.
SIGHTING_KEY = ("url", "version", "source", "keyword", "concept")
SIGHTINGS = pa.schema(
    [
        *_texts(*SIGHTING_KEY, "page", "caption", "licence", "licence_url", "author", "crawl_id"),
        ("mirror", _TEXT),  # a second place for the bytes
        ("screened", _TEXT),  # why a list's own columns rule the URL out
        ("rank", _INT),
        ("size", pa.int64()),
        ("seen_at", _TIME),
    ]
)

# One row for each step of a search, so that the next run continues from `cursor`.
SEARCHES = pa.schema(
    [
        *_texts("source", "endpoint", "keyword", "concept", "cursor", "status", "detail", "crawl_id"),
        ("results", _INT),
        ("searched_at", _TIME),
    ]
)

# One row for each attempt at a URL or file.
# `status` is fetched, failed, blocked, too_large, undecodable, no_face or forgotten.
DOWNLOADS = pa.schema(
    [
        *_texts("url", "version", "host", "image_id", "status", "detail", "crawl_id"),
        ("attempt", _INT),
        ("transient", _FLAG),
        ("fetched_at", _TIME),
        ("retry_at", _TIME),  # the host's Retry-After
        *POINTER,
    ]
)

FACE = pa.schema(
    [
        ("face_id", _TEXT),
        *((name, _INT) for name in ("x", "y", "width", "height")),
        *((name, _REAL) for name in ("yaw", "pitch", "roll", "detector_score", "mesh_score")),
        ("viola_jones", _FLAG),
        *POINTER,
    ]
)

# One row for each distinct content. `status` is faces, video, no_face, undecodable, too_large or failed.
# The pointer leads to the thumbnail that near-duplicates are verified on.
IMAGES = pa.schema(
    [
        *_texts("image_id", "url", "crawl_id", "status", "detail"),
        ("width", _INT),
        ("height", _INT),
        ("faces", pa.list_(pa.struct(FACE))),
        ("fingerprint", pa.binary()),
        *POINTER,
        ("detector", _TEXT),  # its name and generation; null for the first generation
        ("video", pa.struct([("seconds", pa.float64()), ("frames", _INT), ("seekable", _FLAG)])),
        ("phash", _TEXT),
    ]
)

# One row for each near-duplicate. `duplicate_of` is never a duplicate itself.
DUPLICATES = pa.schema(_texts("image_id", "duplicate_of", "detail"))


def annotations(aus: Iterable[int] = ()) -> pa.Schema:
    """Return the columns of `annotations` under a model that knows these AUs."""
    return pa.schema([*_texts("image_id", "url", "crawl_id", "model_id"), *FACE, *coding(aus), ("phash", _TEXT)])


# What the user has said of a local file. The highest `sequence` holds. `default_baseline` is that of `--baseline`.
STUDY = pa.schema(
    [
        *_texts("url", "version", "participant", "condition", "licence", "author", "baseline", "default_baseline"),
        ("fps", pa.float64()),
        ("sequence", _INT),
    ]
)

# A row is added when a video is coded. For each video and model, the highest `sequence` holds.
# `status` is annotated, no_face, drawing, undecodable, too_large or failed. Only the first three have `frames`.
VIDEO_CODINGS = pa.schema(
    [
        *_texts("coding_id", "image_id", "url", "crawl_id", "model_id", "detector", "baseline", "status", "detail"),
        *((name, pa.float64()) for name in ("fps", "seconds")),
        *((name, _INT) for name in ("width", "height", "frames", "tracks", "sequence")),
    ]
)
# These have one file for each coding, named for its id.
PER_CODING = ("video_frames", "video_episodes")
VIDEO_EPISODES = pa.schema([*_texts("coding_id", "image_id"), *EPISODE])


def video_frames(aus: Iterable[int] = ()) -> pa.Schema:
    """Return the columns of `video_frames` under a model that knows these AUs."""
    return pa.schema([*_texts("coding_id", "image_id"), *frame_columns(aus)])


# A row is added when the user makes a choice. The highest `sequence` holds, for running jobs too.
CHOICES = pa.schema([*_texts("model_id", "detector"), ("sequence", _INT), ("chosen_at", _TIME)])

# A row is added when a model has caught up with the lake. The highest `sequence` is the one that the views show.
MODELS = pa.schema([("model_id", _TEXT), ("sequence", _INT), ("finished_at", _TIME), ("aus", pa.list_(_INT))])

# `kind` is url, domain or image. One that is `in_advance` matched nothing when it was given.
TOMBSTONES = pa.schema([*_texts("kind", "value"), ("forgotten_at", _TIME), ("in_advance", _FLAG)])

# One row each time that a coder speaks of a face. It is tied to the image and the box, since another detector may
# number the faces differently. `audit` is null, or the AU or emotion that an audit asked about.
REVIEWS = pa.schema(
    [
        *_texts("image_id", "face_id", "coder", "verdict", "audit"),
        *((name, _INT) for name in BOX),
        ("aus", pa.list_(_INT)),
        ("levels", pa.map_(_INT, _INT)),  # of each AU that is absent, or present and graded
        *((name, pa.list_(_TEXT)) for name in ("hidden", "emotions")),
        *_texts("emotion", "prototype", "basic_emotion", "model_id"),
        ("blind", _FLAG),
        ("undoes", pa.int64()),  # the `sequence` of the one review that this row takes back
        ("sequence", pa.int64()),
        ("reviewed_at", _TIME),
    ]
)

TABLES = {
    "concepts": CONCEPTS,
    "searches": SEARCHES,
    "sightings": SIGHTINGS,
    "study": STUDY,
    "downloads": DOWNLOADS,
    "images": IMAGES,
    "duplicates": DUPLICATES,
    "annotations": annotations(),
    "video_frames": video_frames(),
    "video_episodes": VIDEO_EPISODES,
    "video_codings": VIDEO_CODINGS,
    "reviews": REVIEWS,
    "choices": CHOICES,
    "models": MODELS,
    "tombstones": TOMBSTONES,
}
GROWING = "reviews"  # its last file is replaced by a longer one, so readers take a copy of its rows
WITH_AUS = ("annotations", "video_frames")  # their columns depend on the model


def tables(aus: Iterable[int] = ()) -> dict[str, pa.Schema]:
    """Return `TABLES` as a lake has them whose model knows these AUs."""
    known = tuple(aus)
    return TABLES | {"annotations": annotations(known), "video_frames": video_frames(known)}


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return rows in a schema, with null in each column that they lack."""
    given = set(rows.column_names)
    columns = [rows[field.name] if field.name in given else pa.nulls(rows.num_rows, field.type) for field in schema]
    return pa.table(columns, names=schema.names).cast(schema)


def numbered(rows: pa.Table) -> pa.Table:
    """Add each row's `position`, by which its order can be restored."""
    return rows.append_column("position", pa.array(range(rows.num_rows), pa.int64()))
