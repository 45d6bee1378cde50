"""Why a URL gave no image."""

from http import HTTPStatus

from emotionet_schemas.statuses import Status

PRIVATE = "a loopback or private address, refused without --allow-private-hosts"
DEFERRED = ": deferred until "  # in the detail of a URL that was not asked for, because its host is paused
OVER_LIMIT = "over the limit of {} MB for a download"
_TRANSIENT = {407, 408, 425, 429}


class Failure(Exception):
    """`status` and `detail` are the words for `outcomes`. A later run tries a transient failure again."""

    def __init__(self, status: str, detail: str, transient: bool = False, retry_at: float | None = None) -> None:
        self.status, self.detail, self.transient, self.retry_at = status, detail, transient, retry_at

    def __reduce__(self) -> tuple[type["Failure"], tuple[str, str, bool, float | None]]:
        return Failure, (self.status, self.detail, self.transient, self.retry_at)


class Timeout(Failure):
    def __init__(self) -> None:
        super().__init__(Status.FAILED, "timed out: no whole reply within the deadline", transient=True)


class Reset(Failure):
    def __init__(self) -> None:
        super().__init__(Status.FAILED, "connection reset", transient=True)


def http_failure(status: int) -> Failure:
    """The phrase is ours, not the server's."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    return Failure(Status.FAILED, f"HTTP {status} {phrase}".rstrip(), transient=status >= 500 or status in _TRANSIENT)
