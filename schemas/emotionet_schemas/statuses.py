"""What became of a URL, a file or an image. The tables store these as plain text."""

from enum import StrEnum


class Status(StrEnum):
    # Stages on the way
    PENDING = "pending"
    FETCHED = "fetched"
    FACES = "faces"
    # Ends
    ANNOTATED = "annotated"
    DUPLICATE = "duplicate"
    NO_FACE = "no_face"
    DRAWING = "drawing"
    UNDECODABLE = "undecodable"
    TOO_LARGE = "too_large"
    BLOCKED = "blocked"
    FAILED = "failed"
    FORGOTTEN = "forgotten"
