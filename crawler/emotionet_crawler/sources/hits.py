"""What a source says of an image."""

import html
import re
from dataclasses import dataclass
from typing import Any

MAX_TEXT = 10_000  # characters


@dataclass(frozen=True)
class Hit:
    url: str
    page: str | None = None
    caption: str | None = None
    licence: str | None = None
    licence_url: str | None = None
    author: str | None = None
    mirror: str | None = None
    screened: str | None = None


def at(tree: Any, *path: str) -> Any:
    """Return the value at a path in JSON, or None where a level is missing."""
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def items(tree: Any, *path: str) -> list[Any]:
    """Return the list at a path in JSON, or an empty one."""
    found = at(tree, *path)
    return found if isinstance(found, list) else []


def text(tree: Any, *path: str) -> str | None:
    """Return the text at a path in JSON, fit to store: JSON may hold half a surrogate pair, which UTF-8 cannot."""
    found = at(tree, *path)
    return (found.strip()[:MAX_TEXT].encode(errors="replace").decode() or None) if isinstance(found, str) else None


def without_markup(markup: str | None) -> str | None:
    """Return the words of an HTML fragment."""
    blocks_apart = re.sub(r"(?i)</?(?:br|p|div|li|td|dd)\b[^<>]*>", " ", markup or "")
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", "", blocks_apart)).split()) or None
