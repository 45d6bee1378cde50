"""The requests that save a review or undo one. They wait for no query, and answer once the row is durable."""

from typing import Any

from flask import Blueprint, abort, request
from werkzeug.exceptions import Conflict

from emotionet_jobs.analysis import terms
from emotionet_jobs.review import judging
from emotionet_jobs.review.judging import Codes
from emotionet_jobs.webapp.browsing import card, known_face
from emotionet_jobs.webapp.catalogue import Face
from emotionet_jobs.webapp.responses import desk, render
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import Verdict
from emotionet_schemas.tables import REVIEWS

routes = Blueprint("saving", __name__)


@routes.post("/faces/<face_id>/reviews")
def save(face_id: str) -> dict[str, Any]:
    form, face = request.form, known_face(face_id)
    audit = terms.question(form["question"]) if form.get("question") else None
    verdict, blind = judging.verdict_of(form.get("verdict", ""), audit), bool(audit or form.get("blind"))
    labels = _labels(face, blind) if verdict == Verdict.ACCEPT else {}
    row = judging.review(face, judging.coder_name(form.get("coder", "")), verdict, audit=audit, blind=blind, **labels)
    sequence = _commit(row)
    unsaid = dict.fromkeys(REVIEWS.names)
    return {"sequence": sequence, "card": render("card.html", card=card(face | {"reviews": [unsaid | row]}, blind))}


@routes.post("/faces/<face_id>/undo")
def undo(face_id: str) -> dict[str, Any]:
    coder = judging.coder_name(request.form.get("coder", ""))
    if not 0 <= (undone := request.form.get("sequence", -1, type=int)) < 2**63:
        raise UserError("say which review to undo, by its sequence")
    return {"sequence": _commit(judging.review(known_face(face_id), coder, Verdict.WITHDRAW, undoes=undone))}


def _labels(face: Face, blind: bool) -> dict[str, Any]:
    catalogue, form, before = desk().catalogue, request.form, None
    hidden = " ".join(form.getlist("hidden")) if blind or form.get("recoded") else None
    codes = Codes.read(form.get("facs", "") if hidden is not None else "", hidden, form.get("emotion", ""))
    if hidden is not None and not codes.complete:
        raise UserError("type the face's code, such as 6B+12C, or 0 for no AU")
    if not blind:
        if form.get("seen") != judging.basis(face["model_id"], face["reviews"]):
            raise Conflict("this face has changed since it was shown: look again")
        last = face["reviews"][-1] if face["reviews"] else {}
        before = last if last.get("verdict") == Verdict.ACCEPT else judging.labels_of(face, catalogue.aus)
    return judging.recoded(before, codes, catalogue.aus, judging.keeps_emotions(catalogue.lake))


def _commit(row: dict[str, Any]) -> int:
    return (desk().ledger or abort(403, "this lake cannot be written to, so nothing was saved")).add([row])
