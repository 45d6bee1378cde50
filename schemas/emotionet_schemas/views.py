"""The views, in SQL that Spark and DuckDB both run. Each may use those before it."""

import re
from collections.abc import Iterable, Mapping

from emotionet_schemas.coding import coding
from emotionet_schemas.overruling import SHOWN_MODEL, overruling
from emotionet_schemas.series import EPISODE, frame_columns
from emotionet_schemas.statuses import IS_FLAGGED

# One host that answers this many URLs with one picture is serving a placeholder, which shows none of their keywords.
PLACEHOLDER_URLS = 5
# URLs count as one if they differ only in how the picture is sized or signed. The group catches the other parts.
_PARTS_OF_A_URL = (
    "(?i)^https?://[^/?#]*|[.](?:jpe?g|png|webp|gif|avif)(?:[?#].*|$)"
    "|[?&](?:w|h|width|height|size|resize|quality|dpr|fit|crop|auto|fm|format)=[^&]*|[?&][^&=]*=hidden-[^&]*"
    "|[?&]q=[0-9]+|[/,_-](?:[whq]_[0-9]+|[0-9]+x[0-9]+|[0-9]+px)|([/?&,._-]?[^/?&,._-]+)"
)

AUS_ONLY = "_aus"  # ends the id of a model that is run without emotions

CREDIT = ("licence", "licence_url", "author", "page", "caption", "source")

# The senses of one word, such as happiness.n.01 and happiness.n.02, are one word.
CONCEPT_WORD = "replace(regexp_replace(concept, '[.][a-z][.][0-9]+$', ''), '_', ' ')"

# What the report counts a face as.
CATEGORY = "coalesce(emotion, if(len(hidden) > 0, 'partly hidden', 'no category'))"

_FACE = ("face_id", "image_id", "url", "x", "y", "width", "height", "yaw", "pitch", "roll", "viola_jones", "phash")
# Rows of lake format 1 have no `prototype`, and their `emotion` is one.
PROTOTYPE = "coalesce(a.prototype, CASE WHEN a.basic_emotion IS NULL THEN a.emotion END)"
_DERIVED = {"prototype": f"{PROTOTYPE} AS prototype"}
# Of an image's sightings `s`, the one with the least of this gives the credit.
PREFERENCE = "concat_ws(' ', licence IS NULL, author IS NULL, url, version, source, keyword, s.concept)"
# DuckDB's min_by skips a null, which would take each part of a credit from another sighting.
_CREDIT = ", ".join(f"nullif(min_by(coalesce({name}, ''), preference), '') AS {name}" for name in CREDIT)
_WORD = re.compile(r"\w+")
_ORIGIN = ("concepts", "concept_words", "lineage", "keywords", *CREDIT)
JOINED_COLUMNS = (*_ORIGIN, "participant", "condition")  # those of `expressions` that `annotations` cannot give
_STUDIED = ("participant", "condition", "licence", "author")
_OF_VIDEO = "v.participant, v.condition, v.licence, v.author, v.crawl_id, v.model_id"

_VIEWS = {
    # The model whose rows the views show.
    "current_model": "SELECT model_id FROM models ORDER BY sequence DESC LIMIT 1",
    # An image is out of sight from the moment of its tombstone, before its rows are removed.
    "forgotten_images": "SELECT DISTINCT value AS image_id FROM tombstones WHERE kind = 'image'",
    "placeholders": f"""
        SELECT f.image_id, f.host FROM downloads f SEMI JOIN (
            SELECT image_id FROM downloads WHERE status = 'fetched' AND host IS NOT NULL
            GROUP BY image_id HAVING count(*) >= {PLACEHOLDER_URLS}
        ) often ON often.image_id = f.image_id
        WHERE status = 'fetched' AND host IS NOT NULL GROUP BY f.image_id, f.host
        HAVING count(DISTINCT array_sort(array_distinct(regexp_extract_all(url, '{_PARTS_OF_A_URL}', 1))))
            >= {PLACEHOLDER_URLS}
    """,
    # Stored images that the views leave out, with their copies: those that any source flags, even long after they
    # were fetched, and placeholders that the user did not also give as a file.
    "blocked_images": f"""
        SELECT coalesce(d.duplicate_of, b.image_id) AS image_id, max(b.detail) AS detail
        FROM (
            SELECT f.image_id, s.screened AS detail
            FROM downloads f JOIN (SELECT url, screened FROM sightings WHERE {IS_FLAGGED}) s ON s.url = f.url
            WHERE f.status = 'fetched'
            UNION ALL
            SELECT image_id, 'a placeholder, served for many URLs' FROM placeholders p
            ANTI JOIN downloads f ON f.image_id = p.image_id AND f.host IS NULL
            ANTI JOIN duplicates n ON n.image_id = p.image_id
        ) b LEFT JOIN duplicates d ON d.image_id = b.image_id GROUP BY 1
    """,
    "model_annotations": f"""
        SELECT * FROM annotations a {{unforgotten}} ANTI JOIN blocked_images b ON b.image_id = a.image_id
        WHERE model_id = {SHOWN_MODEL}
    """,
    # Here stand those of `overruling`.
    **dict.fromkeys(("face_reviews", "current_reviews", "current_annotations"), ""),
    "current_study": """
        SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY url, version ORDER BY sequence DESC) AS recency FROM study
        ) s WHERE recency = 1
    """,
    # Of several files with the same bytes, the one that a study has described last.
    "image_study": f"""
        SELECT image_id, {", ".join(f"max({name}) AS {name}" for name in _STUDIED)} FROM (
            SELECT d.image_id, s.*, row_number() OVER (PARTITION BY d.image_id ORDER BY s.sequence DESC, s.url) AS place
            FROM current_study s JOIN downloads d ON d.url = s.url AND d.version = s.version AND d.status = 'fetched'
            WHERE coalesce({", ".join(_STUDIED)}) IS NOT NULL
        ) s WHERE place = 1 GROUP BY image_id
    """,
    "current_codings": f"""
        SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY image_id ORDER BY sequence DESC) AS recency
            FROM video_codings WHERE model_id = {SHOWN_MODEL}
        ) v ANTI JOIN forgotten_images t ON t.image_id = v.image_id WHERE recency = 1
    """,
    # Every sighting whose bytes arrived, with the image that stands for them.
    "image_sightings": """
        SELECT coalesce(d.duplicate_of, f.image_id) AS image_id, d.duplicate_of IS NULL AS same_bytes,
            p.image_id IS NOT NULL AS placeholder, s.url, s.version,
            s.source, s.keyword, s.concept, s.page, s.caption, coalesce(y.licence, s.licence) AS licence,
            CASE WHEN y.licence IS NULL THEN s.licence_url END AS licence_url, coalesce(y.author, s.author) AS author,
            s.crawl_id
        FROM sightings s
        JOIN downloads f ON f.url = s.url AND f.version = s.version AND f.status = 'fetched'
        LEFT JOIN image_study y ON y.image_id = f.image_id
        LEFT JOIN duplicates d ON d.image_id = f.image_id
        LEFT JOIN placeholders p ON p.image_id = f.image_id AND p.host = f.host
    """,
    # A credit comes whole from one sighting of the very bytes that are kept, a licensed one if there is any.
    # Nulls leave the lists in Spark's array_agg, and in DuckDB's array_distinct.
    "image_origins": f"""
        SELECT image_id,
            array_sort(array_distinct(array_agg(concept))) AS concepts,
            array_sort(array_distinct(array_agg({CONCEPT_WORD}))) AS concept_words,
            array_sort(array_distinct(flatten(array_agg(lineage)))) AS lineage,
            array_sort(array_distinct(array_agg(keyword))) AS keywords,
            {_CREDIT}
        FROM (
            SELECT image_id, c.lineage, {", ".join(CREDIT)},
                CASE WHEN NOT placeholder THEN s.concept END AS concept,
                CASE WHEN NOT placeholder THEN keyword END AS keyword,
                CASE WHEN same_bytes THEN {PREFERENCE} END AS preference
            FROM image_sightings s LEFT JOIN concepts c ON c.concept = CASE WHEN NOT placeholder THEN s.concept END
        ) seen GROUP BY image_id
    """,
    # Both engines skip this join when no column of it is asked for.
    "expressions": f"""
        SELECT {{face_and_coding}}, {", ".join(f"o.{name}" for name in _ORIGIN)}, a.crawl_id, a.model_id,
            y.participant, y.condition, a.reviewed
        FROM current_annotations a LEFT JOIN image_origins o ON o.image_id = a.image_id
        LEFT JOIN image_study y ON y.image_id = a.image_id
        WHERE NOT a.drawing
    """,
    "videos": """
        SELECT v.image_id, v.url, v.status, v.detail, v.width, v.height, v.seconds, v.frames, v.tracks, v.fps,
            v.baseline, y.participant, y.condition, y.licence, y.author, v.crawl_id, v.model_id, v.coding_id
        FROM current_codings v LEFT JOIN image_study y ON y.image_id = v.image_id
    """,
    "frames": f"""
        SELECT v.image_id, v.url, {{frame}}, {_OF_VIDEO}
        FROM video_frames f JOIN videos v ON v.coding_id = f.coding_id WHERE f.status = 'annotated'
    """,
    "episodes": f"""
        SELECT v.image_id, v.url, {", ".join(f"e.{name}" for name in EPISODE.names)}, {_OF_VIDEO}
        FROM video_episodes e JOIN videos v ON v.coding_id = e.coding_id
    """,
    "outcomes": """
        WITH given AS (
            SELECT url, min(crawl_id) AS crawl_id FROM (
                SELECT url, crawl_id FROM sightings UNION ALL SELECT url, crawl_id FROM downloads
            ) seen GROUP BY url
        ),
        latest AS (
            SELECT url, host, crawl_id, CASE WHEN t.image_id IS NULL THEN d.image_id END AS image_id,
                CASE WHEN t.image_id IS NULL THEN status ELSE 'forgotten' END AS status,
                CASE WHEN t.image_id IS NULL THEN detail ELSE 'forgotten on request' END AS detail
            FROM (
                SELECT *, row_number() OVER (PARTITION BY url ORDER BY attempt DESC, version DESC, fetched_at DESC)
                    AS recency
                FROM downloads
            ) d LEFT JOIN forgotten_images t ON t.image_id = d.image_id
            WHERE recency = 1
        ),
        coded AS (
            SELECT a.image_id, bool_and(coalesce(r.verdict = 'reject', a.drawing)) AS none_kept,
                bool_or(r.verdict = 'reject') AS rejected
            FROM model_annotations a LEFT JOIN current_reviews r ON r.face_id = a.face_id GROUP BY a.image_id
        ),
        judged AS (
            SELECT g.url, d.image_id, d.host, coalesce(d.crawl_id, g.crawl_id) AS crawl_id,
                coalesce(n.duplicate_of, d.image_id) AS kept,
                CASE WHEN d.status IS NULL THEN 'pending'
                    WHEN d.status <> 'fetched' THEN d.status
                    WHEN b.image_id IS NOT NULL THEN 'blocked'
                    WHEN i.status NOT IN ('faces', 'video') THEN i.status
                    WHEN v.status <> 'annotated' THEN v.status
                    WHEN c.none_kept AND c.rejected THEN 'rejected'
                    WHEN c.none_kept THEN 'drawing'
                    WHEN n.duplicate_of IS NOT NULL OR i.url <> g.url THEN 'duplicate'
                    WHEN c.image_id IS NOT NULL OR v.image_id IS NOT NULL THEN 'annotated'
                    ELSE 'pending' END AS status,
                CASE WHEN d.status IS NULL THEN 'not fetched yet'
                    WHEN d.status <> 'fetched' THEN d.detail
                    WHEN b.image_id IS NOT NULL THEN b.detail
                    WHEN i.status IS NULL THEN 'not filtered yet'
                    WHEN i.status NOT IN ('faces', 'video') THEN i.detail
                    WHEN v.status <> 'annotated' THEN v.detail
                    WHEN c.none_kept AND c.rejected THEN 'rejected by a coder'
                    WHEN c.none_kept THEN 'no face in it looks photographed'
                    WHEN n.duplicate_of IS NOT NULL THEN n.detail
                    WHEN i.url <> g.url THEN 'exact copy'
                    WHEN v.image_id IS NOT NULL THEN v.detail
                    WHEN c.image_id IS NULL THEN 'not annotated yet' END AS detail,
                CASE WHEN d.status IS NULL OR d.status <> 'fetched' OR b.image_id IS NOT NULL THEN 'crawl'
                    WHEN i.status IS NULL OR i.status NOT IN ('faces', 'video') THEN 'filter'
                    WHEN c.none_kept OR v.status <> 'annotated' THEN 'annotate'
                    WHEN n.duplicate_of IS NOT NULL OR i.url <> g.url THEN 'dedup'
                    ELSE 'annotate' END AS stage
            FROM given g
            LEFT JOIN latest d ON d.url = g.url
            LEFT JOIN images i ON i.image_id = d.image_id
            LEFT JOIN duplicates n ON n.image_id = d.image_id
            LEFT JOIN blocked_images b ON b.image_id = coalesce(n.duplicate_of, d.image_id)
            LEFT JOIN current_codings v ON v.image_id = d.image_id
            LEFT JOIN coded c ON c.image_id = coalesce(n.duplicate_of, d.image_id)
        )
        SELECT url, image_id, status, detail, CASE WHEN status = 'duplicate' THEN kept END AS duplicate_of,
            stage, host, crawl_id
        FROM judged
    """,
}


def views(aus: Iterable[int] = (), any_reviews: bool = True, swept: bool = False) -> dict[str, str]:
    """Return each view's SQL, for a lake whose model knows these AUs.

    A lake is `swept` if no face of a forgotten image is left in it, so that there is no join to pay for.
    """
    aus = tuple(aus)
    unforgotten = "" if swept else "ANTI JOIN forgotten_images t ON t.image_id = a.image_id"
    frame = (f"f.{name}" for name in frame_columns(aus).names if name not in ("status", "detail"))
    return _VIEWS | {
        **overruling(aus, f"right(a.model_id, {len(AUS_ONLY)}) = '{AUS_ONLY}'", any_reviews),
        "model_annotations": _VIEWS["model_annotations"].format(unforgotten=unforgotten),
        "expressions": _VIEWS["expressions"].format(face_and_coding=_face_and_coding(aus)),
        "frames": _VIEWS["frames"].format(frame=", ".join(frame)),
    }


def unjoined_expressions(aus: Iterable[int]) -> str:
    """Return the SQL of `expressions` without `JOINED_COLUMNS`."""
    columns = f"{_face_and_coding(aus)}, a.crawl_id, a.model_id, a.reviewed"
    return f"SELECT {columns} FROM current_annotations a WHERE NOT a.drawing"


def _face_and_coding(aus: Iterable[int]) -> str:
    return ", ".join(_DERIVED.get(name, f"a.{name}") for name in (*_FACE, *coding(aus).names) if name != "drawing")


def reached(query: str, definitions: Mapping[str, str]) -> set[str]:
    """Return the words of a query and of the views that it leads to. Among them are all the tables that it reads."""
    words = set(_WORD.findall(query.lower()))
    for name in reversed(list(definitions)):
        if name in words:
            words.update(_WORD.findall(definitions[name]))
    return words
