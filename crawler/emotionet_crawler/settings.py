"""What a user may set about a crawl of the web."""

import difflib
import re
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from emotionet_schemas.errors import UserError

_MAX_FILE_BYTES = 1 << 20
_RANGES = {
    "limit": (1, 1_000_000),
    "connections": (1, 1024),
    "host_connections": (1, 1024),
    "host_rate": (0.1, 1_000_000),
    "deadline": (0.1, 3600),
    "max_megabytes": (0.01, 256),
    "max_wait": (0, 3600),
    "attempts": (1, 1_000_000),
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "a list of texts"}


@dataclass(frozen=True)
class WebSettings:
    """docs/crawling.md describes each setting."""

    concepts: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # each a NAME or NAME=URL
    limit: int = 100  # results of one source for one keyword, over all runs
    sexual_concepts: bool = False
    contact: str = ""
    allow_private_hosts: bool = False
    proxy: str = field(default="", repr=False)  # http://[user:password@]host:port
    proxy_refuses_private_hosts: bool = False  # so that a name which only the proxy can resolve may be passed to it
    connections: int = 64  # downloads at once on each core
    host_connections: int = 2
    host_rate: float = 4.0  # requests a second
    deadline: float = 30.0  # seconds for one URL, its redirects included
    max_megabytes: float = 32.0
    max_wait: float = 60.0  # a host that asks for a longer pause is left to a later run
    attempts: int = 5  # runs that try a URL whose failures look transient

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise UserError(f"{name} must be between {least:,} and {most:,}, not {getattr(self, name)}")
        if not (self.contact.isascii() and self.contact.isprintable()):
            raise UserError("the contact goes into an HTTP header, so it must be one line of ASCII")
        if self.proxy and not re.fullmatch(r"(?a)http://(?:\S+@)?(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?/?", self.proxy):
            raise UserError("the proxy must be an address such as http://proxy.example.org:3128")

    @classmethod
    def load(cls, file: Path | None, **options: Any) -> "WebSettings":
        """Return the settings of a TOML file, if there is one, overruled by the options that are given."""
        stored = cls(**dict(_checked(file, key, value) for key, value in _read(file).items())) if file else cls()
        return replace(stored, **{name: value for name, value in options.items() if value is not None})

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise UserError(f"{file} is over the limit of 1 MB for settings")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text: save it with the UTF-8 encoding") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid TOML: {error}") from None


def _checked(file: Path, key: str, value: Any) -> tuple[str, Any]:
    kinds = {field.name: type(field.default) for field in fields(WebSettings)}
    name = key.lower().replace("-", "_")
    if name not in kinds:
        close = difflib.get_close_matches(name, kinds, 1) or kinds
        raise UserError(f"{file}: there is no setting {key!r}; try {', '.join(close)}")
    kind = kinds[name]
    if kind is tuple and isinstance(value, str | list):
        texts = (value,) if isinstance(value, str) else tuple(value)
        if all(isinstance(text, str) for text in texts):
            return name, texts
    if type(value) is kind or (kind is float and type(value) is int):
        return name, value
    if kind is int and type(value) is float and value.is_integer():
        return name, int(value)
    raise UserError(f"{file}: {key} must be {_KINDS[kind]}")
