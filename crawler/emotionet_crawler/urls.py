"""Web addresses: the form that is requested, and the form without secrets that is stored."""

import hashlib
import re
from functools import lru_cache
from urllib.parse import quote, unquote

# People leave / ? and # in a password unescaped. That shows where what follows the colon is no port, or where what
# comes before it is no host's name and what follows the @ is one.
_USER = re.compile(
    r"(?i)^((?:[a-z][a-z0-9+.-]*:)?//)("
    r"[^/?#@:\[]*:(?![0-9]*(?:[/?#]|$))[^@]*(?:@[^/?#]*)?(?=@)"
    r"|(?!localhost:)[^/?#@:.\[]*:[^@]*(?=@[\w-]+\.[\w.-]+(?::[0-9]+)?/)"
    r"|[^/?#]*)@"
)
_PARAMETER = re.compile(r"([?&;#]([^?&;#=/]*)=)([^&#]+)")
_INNER_PARAMETER = re.compile(r"""(?<![\w.\[\]-])([\w.\[\]-]+)(?:=|":\s*")([^&#~;,/?"=]+)""")
_SEGMENT = re.compile(r"(?<=/)[^/;]+")
_INNER_USER = re.compile(r"://[^/?#@]*@")
_MAY_HOLD_SECRETS = re.compile(r"(?i)[@=]|%(?:3d|40|25)")
_HIDDEN = re.compile(r"//hidden@|[=/]hidden-[0-9a-f]{12}(?![^&#/?;])")
# A name is read word by word, whether it is written sasToken, SAS_TOKEN or sastoken.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD = re.compile(r"pass|pw|.*(?:passw(?:or)?d|pwd|passphrase|passcode)")
_SECRET = re.compile(
    r".*(?:token|secret|signature|credential|session|sessid|hmac|jwt|authorization|keyid).*"
    r"|(?!(?:mon|don|tur|hoc|joc|mic|whis)key).*key|.*auth|sig|sign|sess|sid|otp"
)
# Whatever its name, a value that nobody could guess is a key, unless it is said to name the picture.
_RANDOM = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{20,}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_NAMES_THE_PICTURE = re.compile(r".*(?:id|name|file|path|image|img|photo|url|src|version)|q|v")
_MAX_NESTING = 4
_LONGEST_NAME = 40  # what is longer is an id, in whose random letters any word may turn up
MAX_LENGTH = 8192
# Python, DuckDB and Spark read this alike, since it has no backslash.
HOST = "(?i)^https?://(?:[^/?#]*@)?([^/?#@]*?)[.]?(?::[0-9]*)?(?:[/?#]|$)"


def without_secrets(url: str) -> str:
    """Replace a user name, password, key or signature. A key leaves a digest, since it may also name the image."""
    if not _MAY_HOLD_SECRETS.search(url):
        return url

    def parameter(match: re.Match[str]) -> str:
        start, name, value = match.groups()
        if not (_is_secret(name, value) or _holds_secrets(value)):
            return match[0]
        return start + _digest("" if any(map(_PASSWORD.fullmatch, _words(name))) else value)  # or it could be guessed

    path, *rest = re.split(r"([?#])", _PARAMETER.sub(parameter, _USER.sub(r"\1hidden@", url)), maxsplit=1)
    return _SEGMENT.sub(lambda part: _digest(part[0]) if _holds_secrets(part[0]) else part[0], path) + "".join(rest)


def _is_secret(name: str, value: str) -> bool:
    if _HIDDEN.fullmatch(f"={value}"):
        return False
    words = _words(name)
    if any(_SECRET.fullmatch(word) or _PASSWORD.fullmatch(word) for word in words):
        return True
    if _NAMES_THE_PICTURE.fullmatch("".join(words[-1:])) or re.search(
        r"(?i)://|%3a%2f|\.(?:jpe?g|png|webp|gif)", value
    ):
        return False
    return any(not (run.isalpha() or run.isdecimal()) for run in _RANDOM.findall(value))


def _holds_secrets(text: str) -> bool:
    """Look into a value or a part of the path, which may be another URL or a list of parameters, and escaped."""
    for _ in range(_MAX_NESTING):
        text = unquote(text)
    users = _INNER_USER.findall(text)
    return any(user != "://hidden@" for user in users) or any(
        _is_secret(*pair) for pair in _INNER_PARAMETER.findall(text)
    )


@lru_cache(maxsize=1024)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(unquote(name))) if len(name) <= _LONGEST_NAME else ()


def _digest(value: str) -> str:
    return f"hidden-{hashlib.sha256(value.encode(errors='replace')).hexdigest()[:12]}"


def with_user_escaped(url: str) -> str:
    """Escape the marks in a user name and password that would be taken for the end of the host."""
    return _USER.sub(lambda match: f"{match[1]}{quote(match[2], safe=':%', errors='replace')}@", url)


def lacks_secrets(url: str) -> bool:
    """Tell whether `without_secrets` took something out of this address."""
    return _HIDDEN.search(url) is not None


def host_of(url: str) -> str | None:
    """Return the host of a web address, in lower case."""
    match = re.match(HOST, url)
    return (match[1].lower() or None) if match else None


def origin_of(url: str) -> str:
    """Return the scheme, host and port of a normalised address."""
    scheme, _, authority, *_ = url.split("/", 3)
    return f"{scheme}//{authority.rpartition('@')[2]}".removesuffix(":443" if scheme == "https:" else ":80")
