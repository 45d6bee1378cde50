"""Writes self-contained HTML pages, in which all text is escaped and no script can run."""

import re
from pathlib import Path
from typing import Any

import jinja2

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE | re.ASCII)


def write_page(path: Path, template: str, **values: Any) -> None:
    path.write_text(templates().get_template(template).render(**values), encoding="utf-8")


def templates(*more: jinja2.BaseLoader) -> jinja2.Environment:
    """Return the pages, and the macros that they are made of: cards.html and tables.html."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader("emotionet_jobs.analysis.html"), *more]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["web_address"] = lambda text: bool(_WEB_ADDRESS.fullmatch(text or ""))
    environment.filters["commas"] = "{:,}".format
    environment.filters["percent"] = percent
    return environment


def percent(share: float, decimals: int = 0) -> str:
    """Return a share as a number out of 100. Only none of the whole is 0, and only all of it is 100."""
    step, value = 10**-decimals, round(100 * share, decimals)
    if value == 0 < share:
        return f"<{step:g}"
    return f">{100 - step:g}" if value == 100 and share < 1 else f"{value:.{decimals}f}"
