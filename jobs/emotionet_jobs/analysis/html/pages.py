"""Writes self-contained HTML pages, in which all text is escaped and no script can run."""

import re
from pathlib import Path
from typing import Any

import jinja2

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE | re.ASCII)


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("emotionet_jobs.analysis.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["web_address"] = lambda text: bool(_WEB_ADDRESS.fullmatch(text or ""))
    environment.filters["commas"] = "{:,}".format
    environment.filters["percent"] = "{:.0%}".format
    path.write_text(environment.get_template(template).render(**values), encoding="utf-8")
