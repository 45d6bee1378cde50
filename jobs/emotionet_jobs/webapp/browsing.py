"""The pages of faces: the filtered grid, and one face on its photo."""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, Response, abort, request

from emotionet_jobs.analysis import terms
from emotionet_jobs.analysis.query import Query
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.review import audits, judging
from emotionet_jobs.webapp import portraits
from emotionet_jobs.webapp.catalogue import STATES, Face, Listing
from emotionet_jobs.webapp.responses import PAGE, address, desk, is_blind, number, render
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import EMOTIONS, NEUTRAL, PARTS, au_column, au_name
from emotionet_schemas.statuses import Verdict
from emotionet_schemas.views import views

routes = Blueprint("browsing", __name__)

_NO_FACE = "the lake has no such face"
_ORIGIN_TABLES = ["concepts", "sightings", "study", "downloads", "duplicates"]
_ORIGIN_VIEWS = ("placeholders", "current_study", "image_study", "image_sightings", "image_origins")
_ONE_IMAGE = """
    duplicates AS MATERIALIZED (FROM main.duplicates WHERE duplicate_of = $1),
    downloads AS MATERIALIZED (
        SELECT url, version, host, image_id, status FROM main.downloads
        WHERE image_id IN (SELECT $1 UNION ALL SELECT image_id FROM duplicates)
    ),
    sightings AS (FROM main.sightings WHERE url IN (SELECT url FROM downloads))
"""


@routes.get("/")
def grid() -> tuple[str, int]:
    catalogue, start, error = desk().catalogue, number("start", 1) or 1, None
    with catalogue.reading():
        try:
            if face_id := request.args.get("face", "").strip():
                listing, faces = None, catalogue.faces([face_id.lower()])
            else:
                listing = catalogue.listing(request.args.get("list", "")) or _select()
                faces = catalogue.page(listing, start - 1, PAGE)
        except UserError as refusal:
            listing, faces, error = None, [], str(refusal)
        model_aus, emotions = catalogue.model.aus, catalogue.emotions
    more = listing and start + PAGE <= listing.count and address(start=start + PAGE, list=listing.table)
    page = {"cards": [card(face) for face in faces], "start": start, "more": more, "listing": listing, "error": error}
    choices = {"aus": model_aus, "emotions": [NEUTRAL, *EMOTIONS] * emotions, "words": catalogue.words}
    return render("grid.html", **page, **choices), 400 if error else 200


def _select() -> Listing:
    def texts(name: str) -> list[str]:
        return [text] if (text := request.args.get(name, "").strip()) else []

    if (state := request.args.get("state") or "all") not in STATES:
        raise terms.unknown(state, "a kind of face", STATES)
    yaw, pitch, roll = (number(angle, 0, 180) if texts(angle) else None for angle in ("yaw", "pitch", "roll"))
    wanted = Query(
        emotions=texts("emotion"),
        aus=[text.strip(", ") for text in texts("au")],
        concepts=texts("concept"),
        max_yaw=yaw,
        max_pitch=pitch,
        max_roll=roll,
        min_size=number("size", 0, 10**6) or None,
    )
    return desk().catalogue.select(wanted, state, request.args.get("order") == "doubt")


def card(face: Face, blind: bool = False) -> dict[str, Any]:
    """Return a face as cards.html takes it, with the labels that hold. A blind coder gets none."""
    shown = {"face_id": face["face_id"], "image": f"/faces/{face['face_id']}/crop.jpg"}
    if blind or is_blind():
        return shown | {"codes": None}
    last = face["reviews"][-1] if face["reviews"] else {}
    labels = _labels(last if last.get("verdict") == Verdict.ACCEPT else _models(face))
    mark = {"reviewed": last.get("verdict") == Verdict.ACCEPT, "rejected": last.get("verdict") == Verdict.REJECT}
    return shown | labels | mark | {"posterior": None if last else face.get("posterior")}


def _models(face: Face) -> dict[str, Any]:
    return face | judging.labels_of(face, desk().catalogue.aus)


def _labels(row: Mapping[str, Any]) -> dict[str, Any]:
    letters = terms.intensities({"aus": row["aus"]} | {au_column(au): level for au, level in row["levels"] or ()})
    named = {name: row[name] if desk().catalogue.emotions else None for name in ("emotion", "emotions", "prototype")}
    return named | {
        "codes": [(au, letter, au_name(au)) for au, letter in letters.items()],
        "facs": "+".join(f"{au}{letter}" for au, letter in letters.items()) or "0",
        "hidden": row["hidden"],
    }


@routes.get("/faces/<face_id>")
def viewer(face_id: str) -> str:
    catalogue = desk().catalogue
    with catalogue.reading():
        (face,) = catalogue.faces([face_id], probs=True) or abort(404, _NO_FACE)
        question = (asked := request.args.get("question")) and audits.in_words(terms.question(asked))
        emotions = [NEUTRAL, *EMOTIONS] * catalogue.emotions
        values = {"face_id": face_id, "question": question, "emotions": emotions, "parts": PARTS}
        if question or is_blind():
            return render("viewer.html", **values, face=None, card=card(face, blind=True))
        probs = {au: face[f"{au_column(au)}_prob"] for au in catalogue.model.aus}
        reviews = [review | _labels(review) for review in reversed(face["reviews"])]
        known = {"face": face, "card": card(face), "model": _labels(_models(face)), "reviews": reviews, "probs": probs}
    return render("viewer.html", **values, **known, seen=judging.basis(face["model_id"], face["reviews"]))


@routes.get("/faces/<face_id>/crop.jpg")
def crop(face_id: str) -> Response:
    data = portraits.crop_jpeg(desk().catalogue.lake, known_face(face_id), bool(request.args.get("landmarks")))
    return Response(data, mimetype="image/jpeg")


@routes.get("/faces/<face_id>/photo.jpg")
def photo(face_id: str) -> Response:
    face = known_face(face_id)
    return whole_photo(face["image_id"], portraits.PHOTO_SIDE, face)


def whole_photo(image_id: str, side: int, face: Face | None = None) -> Response:
    lake = desk().catalogue.lake
    original = desk().originals.get(image_id) or portraits.originals(lake, [image_id]).get(image_id)
    data = portraits.photo_jpeg(lake, original or abort(404, "the original is no longer stored"), side, face)
    return Response(data, mimetype="image/jpeg")


@routes.get("/faces/<face_id>/origin")
def origin(face_id: str) -> str:
    """The credit is the one thing that needs a scan of the sightings, so the face does not wait for it."""
    sql, image_id = views(), known_face(face_id)["image_id"]
    narrowed = ", ".join([_ONE_IMAGE, *(f"{name} AS ({sql[name]})" for name in _ORIGIN_VIEWS)])
    first_url = "(SELECT min(url) FROM downloads WHERE image_id = $1) AS url"
    with duckdb_views.connect(desk().catalogue.lake, _ORIGIN_TABLES) as connection:
        found = connection.sql(f"WITH {narrowed} SELECT *, {first_url} FROM image_origins", params=[image_id])
        rows = found.to_arrow_table().to_pylist()
    return render("origin.html", origin=rows[0]) if rows else ""


def known_face(face_id: str) -> Face:
    return desk().catalogue.as_last_shown(face_id) or abort(404, _NO_FACE)
