"""The server. It listens on loopback, and answers only its own pages and the address bar."""

import socket
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.terminal.progress import say
from emotionet_jobs.webapp import auditing, browsing, films, saving, set_aside
from emotionet_jobs.webapp.catalogue import Catalogue
from emotionet_jobs.webapp.responses import Desk, render
from emotionet_schemas.errors import UserError
from emotionet_udf.imaging.decoding import BadImage

LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 16_384  # bytes
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'unsafe-inline'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # a face that is forgotten must not live on in a browser's cache
}


def create_app(desk: Desk) -> Flask:
    app = Flask(__package__)
    # Another site's name that resolves to loopback would make its pages same-origin with ours.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=_LARGEST_REQUEST)
    app.extensions["emotionet"] = desk
    app.before_request(_refuse_other_sites)
    app.after_request(_with_headers)
    app.register_error_handler(Exception, _explained)
    for module in (browsing, saving, auditing, set_aside, films):
        app.register_blueprint(module.routes)
    return app


@contextmanager
def listening(lake: Lake, port: int) -> Iterator[BaseWSGIServer]:
    """Yield a server that is ready for `serve_forever`. Port 0 is any that is free."""
    with ExitStack() as stack:
        try:
            door = stack.enter_context(socket.create_server((LOOPBACK, port)))
        except OSError as error:
            raise UserError(f"cannot listen on port {port}: {error.strerror}. Choose another with --port") from None
        try:
            reviews = stack.enter_context(ledger.opened(lake))
        except UserError as error:
            say(f"Reviews cannot be saved: {error}")
            reviews = None
        app = create_app(Desk(Catalogue(lake), reviews))
        with make_server(LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=door.fileno()) as server:
            yield server


class _Quiet(WSGIRequestHandler):
    disable_nagle_algorithm = True  # a reply's body would wait 40 ms behind its headers

    def log(self, type: str, message: str, *args: object) -> None:
        """A line for each crop would bury what matters."""


def _refuse_other_sites() -> None:
    """A browser says where each request comes from, and no page can make it lie."""
    own = request.host_url.rstrip("/")
    origin = request.headers.get("Origin", own if request.method in ("GET", "HEAD") else None)
    if origin != own or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        abort(403, "this app answers only its own pages: type its address into the address bar")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _explained(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, cause = error.code or 500, str(error.description)
    elif isinstance(error, UserError | BadImage):
        status, cause = 400, str(error)
    else:
        traceback.print_exception(error)
        status, cause = 500, f"{type(error).__name__}: {error}"
    if request.headers.get("Sec-Fetch-Dest") == "document":
        return Response(render("refusal.html", cause=cause), status)
    return Response(cause, status, mimetype="text/plain")
