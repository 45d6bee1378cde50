"""Web addresses: the form that is requested, and the form without secrets that is stored."""

import hashlib
import re

_USER = r"^((?:[a-z][a-z0-9+.-]*:)?//)[^/?#]*@"
_NAMES = (
    r"(?:[a-z0-9_.-]*[_.-])?(?:(?:api|access|auth|secret|client)?(?:key|token|secret)|sig|signature|credentials?"
    r"|pass|passwd|password|pwd|auth|authorization|awsaccesskeyid|jwt|j?sessionid)"
)
_PARAMETER = rf"([?&;#]{_NAMES}=)([^&#]+)"
_HIDDEN = re.compile(r"//hidden@|=hidden-[0-9a-f]{12}(?![^&#])")
MAX_LENGTH = 8192
# Python, DuckDB and Spark read this alike, since it has no backslash.
HOST = "(?i)^https?://(?:[^/?#]*@)?([^/?#@]*?)[.]?(?::[0-9]*)?(?:[/?#]|$)"


def without_secrets(url: str) -> str:
    """Replace a user name, password, key or signature. A key leaves a digest, since it may also name the image."""

    def digest(match: re.Match[str]) -> str:
        if _HIDDEN.fullmatch(f"={match[2]}"):
            return match[0]
        guessable = re.search(r"(?i)(pass|passwd|password|pwd)=$", match[1])
        return f"{match[1]}hidden-{hashlib.sha256(b'' if guessable else match[2].encode()).hexdigest()[:12]}"

    return re.sub(f"(?i){_PARAMETER}", digest, re.sub(f"(?i){_USER}", r"\1hidden@", url))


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
