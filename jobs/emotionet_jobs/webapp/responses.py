"""What the app's routes share: its state, its pages, and the reading of a request's parameters."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
from flask import current_app, request

from emotionet_jobs.analysis.html import gallery, pages
from emotionet_jobs.lake.reviews.ledger import Ledger
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_jobs.webapp.catalogue import Catalogue
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import au_name

PAGE = 60  # cards


@dataclass(frozen=True)
class Desk:
    """All that one server works with."""

    catalogue: Catalogue
    ledger: Ledger | None  # None where the lake cannot be written to
    # The pointers of the last page of whole images, so that each thumbnail does not need a scan of `downloads`.
    originals: dict[str, Any] = field(default_factory=dict)


def desk() -> Desk:
    found: Desk = current_app.extensions["emotionet"]
    return found


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(request=request, blind=is_blind(), **values)


def is_blind() -> bool:
    return bool(request.args.get("blind"))


def number(name: str, default: int, most: int = 10**12) -> int:
    text = request.args.get(name, "").strip().replace(",", "") or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 15 and int(text) <= most):
        raise UserError(f"{name} takes a whole number from 0 to {most:,}, not {text[:40]!r}")
    return int(text)


def rows_of_page(query: str) -> dict[str, Any]:
    """Return this request's page of a query's `rows`, by URL, with their `count` and the address of `more`."""
    start = number("start", 1) or 1
    page = f"SELECT *, count(*) OVER () AS total FROM ({query}) ORDER BY url LIMIT {PAGE} OFFSET {start - 1}"
    with shortcuts.connect(desk().catalogue.lake) as connection:
        rows = connection.sql(page).to_arrow_table().to_pylist()
    count = rows[0]["total"] if rows else 0
    return {"rows": rows, "count": count, "more": start + PAGE <= count and address(start=start + PAGE)}


def address(path: str | None = None, **changes: object) -> str:
    """Return this page's address, from its first card, with some parameters changed. None removes one."""
    given = request.args.to_dict() | {"start": None, "list": None} | changes
    return f"{path or request.path}?{urlencode({name: value for name, value in given.items() if value})}"


@cache
def _templates() -> jinja2.Environment:
    environment = pages.templates(jinja2.PackageLoader("emotionet_jobs.webapp"))
    environment.globals |= {"address": address, "au_name": au_name}
    environment.filters["short_name"] = gallery.short_name
    return environment
