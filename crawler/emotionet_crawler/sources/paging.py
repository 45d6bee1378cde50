"""Pages through one search, from where an earlier run stopped."""

from dataclasses import dataclass, field, replace

from emotionet_crawler import urls
from emotionet_crawler.download.client import normalised
from emotionet_crawler.failures import Failure
from emotionet_crawler.settings import WebSettings
from emotionet_crawler.sources.commons import COMMONS
from emotionet_crawler.sources.hits import Hit
from emotionet_crawler.sources.openverse import OPENVERSE
from emotionet_crawler.sources.searxng import SEARXNG
from emotionet_crawler.sources.service import Api, Cursor
from emotionet_schemas.errors import UserError

SERVICES = {service.name: service for service in (COMMONS, OPENVERSE, SEARXNG)}
_BARREN_PAGES = 3  # some engines repeat their last page for ever


@dataclass(frozen=True)
class Position:
    """How far a search has come."""

    results: int = 0
    cursor: Cursor | None = field(default_factory=dict)  # of the page to ask for; None at the end
    before_page: int = 0  # the results before that page, since the limit may fall inside it


def api_of(source: str, settings: WebSettings) -> Api:
    """Return a client for a source that is given as NAME or NAME=URL."""
    name, _, base = (part.strip() for part in source.partition("="))
    service = SERVICES.get(name.lower())
    if service is None:
        raise UserError(
            f"there is no source {urls.without_secrets(source)!r}: choose from {', '.join(SERVICES)}, "
            "or give a URL list, WAT file or shard as an INPUT"
        )
    if not base and not service.home:
        raise UserError(f"{name} needs the address of your instance: --source {name}=http://localhost:8888")
    try:
        return Api(service, normalised(base) if base else None, settings)
    except Failure as failure:
        raise UserError(f"the address of {name} cannot be used: {failure.detail}") from None


def advance(api: Api, keyword: str, at: Position, limit: int) -> tuple[list[Hit], Position, Failure | None]:
    """Return the results that follow a position, the position after them, and the failure that came in the way."""
    found: dict[str, Hit] = {}
    barren = 0
    while at.cursor is not None and at.results < limit:
        try:
            page = api.service.page(api.ask, keyword, at.cursor)
        except Failure as failure:
            return list(found.values()), at, failure
        untaken = page.hits[at.results - at.before_page :]
        taken = untaken[: limit - at.results]
        barren = barren + 1 if all(hit.url in found for hit in taken) else 0
        found |= {hit.url: hit for hit in taken if hit.url not in found}
        at = replace(at, results=at.results + len(taken))
        if len(taken) == len(untaken):
            at = Position(at.results, page.following if barren < _BARREN_PAGES else None, at.results)
    return list(found.values()), at, None
