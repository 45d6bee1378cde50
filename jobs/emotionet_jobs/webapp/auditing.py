"""The pages of an audit: its sample, to be coded blind, and its results."""

from flask import Blueprint, request

from emotionet_jobs.analysis import terms
from emotionet_jobs.review import audits, judging
from emotionet_jobs.review.audits import Audit
from emotionet_jobs.webapp.browsing import card
from emotionet_jobs.webapp.responses import desk, number, render
from emotionet_schemas.errors import UserError

routes = Blueprint("auditing", __name__)


@routes.get("/audit")
@routes.get("/audit/results", defaults={"results": True})
def audit(results: bool = False) -> tuple[str, int]:
    catalogue, drawn, cards, error = desk().catalogue, None, [], None
    with catalogue.reading(whole=True):
        try:
            if text := request.args.get("question", "").strip():
                size, seed = number("size", audits.USUAL_SIZE), number("seed", 0)
                drawn = Audit.draw(catalogue.lake, catalogue.model, terms.question(text), size, seed)
                if results:
                    cards = [card(face) for face in catalogue.faces(drawn.denied())]
                else:
                    answered = drawn.answers.get(judging.coder_name(request.args.get("coder", "")), {})
                    left = [face_id for face_id in drawn.sample if face_id not in answered]
                    cards = [card(face, blind=True) for face in catalogue.faces(left)]
        except UserError as refusal:
            drawn, error = None, str(refusal)
    values = {"audit": drawn, "cards": cards, "results": results, "error": error, "usual_size": audits.USUAL_SIZE}
    return render("audit.html", **values), 400 if error else 200
