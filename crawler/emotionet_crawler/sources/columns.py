"""Which column of a list is which: by its name where there is a header, and else by what its first rows hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.sources.tabular import Cells
from emotionet_schemas.errors import UserError

URL = r"""['"<]?[a-zA-Z][a-zA-Z0-9+.-]{0,30}://"""
IMAGE_SUFFIX = r"\.(?i:jpe?g|png|webp|gif|bmp|tiff?|avif|heic)"
# The names of each role's column, best first, in lower case and without spaces or punctuation.
_NAMES = {
    "url": "imageurl imgurl photoimageurl downloadurl contenturl photourl url urls originalurl imagelink link image "
    "imgsrc src uri",
    "caption": "caption text alt alttext description photodescription title keyword query",
    "other_caption": "aidescription",
    "page": "pageurl page foreignlandingurl originallandingurl landingurl",
    "licence": "licence license licencename licensename",
    "licence_url": "licenceurl licenseurl",
    "author": "author creator artist photographer photographerusername unickname",
    "mirror": "urlorig thumbnail300kurl",
    "faces": "numfaces facebboxes",
}
_FLAG_NAME = re.compile(r"(?!no|isno).*(?:nsfw|unsafe|porn|explicit).*|(?:is)?mature")
_FLAG_WORDS = ["nsfw", "unsure", "unsafe", "explicit", "porn", "likely", "very_likely", "true", "t", "yes", "y", "x"]
_FLAG_SCORE = 0.5
_EMOTIONET_WIDTH = 62
# YFCC100M's rows, counted from the end, as its later release put two more columns in front.
_YFCC_WIDTHS = (23, 25)
_YFCC = {"url": -9, "page": -10, "caption": -17, "other_caption": -16, "author": -21}
_YFCC |= {"licence": -8, "licence_url": -7, "is_video": -1}
_LICENCE = r"(?i:cc[ _-]?(?:0|by)|public domain|attribution\b|creative commons)"
_LICENCE_URL = r"https?://(?:www\.)?creativecommons\.org/"
# A number, a date, a hash, an id or a file's name: one word with a digit, or with an image's suffix.
_NOT_WORDS = rf"(?:[^\s\d]*\d\S*|\S*{IMAGE_SUFFIX}|[\d\s:./+-]*)$"


@dataclass(frozen=True)
class Layout:
    """`places` has the index of each role's column. Each role that starts with `flag` may mark a row as explicit."""

    places: dict[str, int]
    header: Sequence[str] = ()
    escaped: bool = False  # its texts are written as in a URL's query

    def __str__(self) -> str:
        words = {"url": "URL", "licence_url": "licence's URL", "other_caption": "second caption", "is_video": "video"}
        return ", ".join(
            f"{'explicit' if role.startswith('flag') else words.get(role, role)} from "
            + (repr(self.header[at][:40]) if at < len(self.header) else f"column {at + 1}")
            for role, at in self.places.items()
        )


def has_url(cells: Sequence[str]) -> bool:
    return any(re.match(URL, cell) for cell in cells)


def names_urls(cells: Sequence[str]) -> bool:
    """Tell a header that has a usual name for the column of URLs."""
    return "url" in _named(cells) and not any("://" in cell for cell in cells) and not cells[0].startswith("# ")


def names_any(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(_named(cells))


def may_matter(name: str) -> bool:
    """Tell a column that has a role's name, or may hold the URLs."""
    return bool(_named([name])) or _plain(name).endswith(("url", "link"))


def is_flag(name: str) -> bool:
    return _FLAG_NAME.fullmatch(_plain(name)) is not None


def raised(flags: pa.Array) -> pa.Array:
    """Mark the texts of a flag's column that call an image explicit: a word that says so, or a score over a half."""
    texts = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(flags)), ",", ".")
    is_number = pc.match_substring_regex(texts, r"^(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?$")
    high = pc.greater(pc.if_else(is_number, texts, "0").cast(pa.float64()), _FLAG_SCORE).fill_null(False)
    return pc.or_(high, pc.is_in(texts, pa.array(_FLAG_WORDS)))


def layout_of(header: Sequence[str], sample: Sequence[Cells], name: str) -> Layout:
    """Choose the columns of a list. `header` is empty if it has none, and `sample` is its first rows."""
    rows = [cells for cells in sample if has_url(cells)]
    if not rows:
        if names_urls(header) and not any(map(any, sample)):
            return Layout(_named(header), header)
        raise UserError(f"{name} has no URL in its first rows; one starts with http:// or https://")
    width = len(header) or max(map(len, rows))
    values = [[cells[at] for cells in rows if at < len(cells) and cells[at]] for at in range(width)]

    def mostly(pattern: str, found: Callable[[str, str], object] = re.match) -> list[int]:
        counts = (sum(bool(found(pattern, cell[:2000])) for cell in cells) for cells in values)
        return [at for at, count in enumerate(counts) if 2 * count > len(values[at])]

    licence_urls = mostly(_LICENCE_URL)
    links = [at for at in mostly(URL) if at not in licence_urls]
    images = [at for at in mostly(rf"{IMAGE_SUFFIX}\b", re.search) if at in links]
    if not header and width in _YFCC_WIDTHS and all(width + _YFCC[role] in links for role in ("url", "page")):
        return Layout({role: width + at for role, at in _YFCC.items()}, escaped=True)
    if not header and width >= _EMOTIONET_WIDTH and len(links) > 1:
        return Layout({"url": links[0], "mirror": links[1]})

    places = _named(header)
    named = _matches(header, "url")
    # A column that is called url or link often holds the page, beside another for the image.
    best = [at for at in named if at in links] or [at for at in links if at not in places.values()] or named
    best = [at for at in best if at in images] or best
    if not best or (len(best) > 1 and best[0] not in (*named, *images)):
        raise UserError(f"cannot tell which column of {name} has the images' URLs: call it image_url in a header")
    places = {"url": best[0]} | {role: at for role, at in places.items() if role != "url" and at != best[0]}
    pages = [at for at in links if at not in (*places.values(), *images) and (at in named or not header)]
    guesses = {"page": pages}
    if not header:
        licences = mostly(_LICENCE)
        others = (*links, *licence_urls, *licences, *mostly(_NOT_WORDS))
        texts = [at for at in range(width) if at not in others and (values[at] or width == 2)]
        # One caption in words is enough, where there is no other column that it could be in.
        if not texts and width == 2 and not all(re.match(_NOT_WORDS, cell[:2000]) for cell in values[1 - best[0]]):
            texts = [at for at in range(width) if at not in (*links, *licence_urls, *licences)]
        texts.sort(key=lambda at: -sum(len(cell.split()) for cell in set(values[at])))
        guesses |= {"caption": texts, "licence": licences, "licence_url": licence_urls}
    return Layout(places | {role: at[0] for role, at in guesses.items() if at and role not in places}, header)


def _named(header: Sequence[str]) -> dict[str, int]:
    places = {role: found[0] for role in _NAMES if (found := _matches(header, role))}
    return places | {f"flag{at}": at for at, name in enumerate(header) if is_flag(name)}


def _matches(header: Sequence[str], role: str) -> list[int]:
    plain = [_plain(name) for name in header]
    return [plain.index(name) for name in _NAMES[role].split() if name in plain]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:100].lower())
