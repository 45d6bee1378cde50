"""What became of a URL, a file or an image. The tables store these as plain text."""

from enum import StrEnum


class Status(StrEnum):
    # Stages on the way
    PENDING = "pending"
    FETCHED = "fetched"
    FACES = "faces"
    VIDEO = "video"
    # Ends
    ANNOTATED = "annotated"
    DUPLICATE = "duplicate"
    NO_FACE = "no_face"
    DRAWING = "drawing"
    REJECTED = "rejected"
    UNDECODABLE = "undecodable"
    TOO_LARGE = "too_large"
    BLOCKED = "blocked"
    FAILED = "failed"
    FORGOTTEN = "forgotten"


class Verdict(StrEnum):
    """What a coder says in a review."""

    ACCEPT = "accept"
    REJECT = "reject"
    # To an audit's question
    YES = "yes"
    NO = "no"
    UNSURE = "unsure"
    WITHDRAW = "withdraw"  # takes back what that coder said before


ANSWERS = (Verdict.YES, Verdict.NO, Verdict.UNSURE)

# In `sightings.screened`: why a list or a page rules a URL out. The first two keep it out of the views for good.
EXPLICIT, OPTED_OUT = "the list marks it as explicit", "its page opts out of use for AI"
NO_FACES = "the list counts no face in it"
IS_FLAGGED = f"screened IN ('{EXPLICIT}', '{OPTED_OUT}')"  # SQL
