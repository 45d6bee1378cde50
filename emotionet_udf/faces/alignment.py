"""Fits the mesh to a proposed face, and checks that it sits there.

The mesh is sure of itself on a forehead, on half a face and on a face that is upside down. So a fit counts only once
it has settled, and BlazeFace has put the eyes, nose and mouth in the same places.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from emotionet_udf.faces import blazeface, mesh, viola_jones
from emotionet_udf.faces.blazeface import Proposal
from emotionet_udf.imaging.picture import Picture, Region

# The mesh's belief: in a view that is not worth another, in the least face that is kept, and in one beyond doubt.
HOPELESS_LOGIT, _LEAST_LOGIT, _SURE_LOGIT = -3.0, 0.0, 12.0
_FAR_SURER = 4.0  # how much more it takes to overrule Viola-Jones, or to turn a face the other way up
SURE_SCORE, CLOSE_SCORE = 0.65, 0.72  # what a scan, and what a close look, must reach to overrule Viola-Jones
LEAST_CLOSE_SCORE = 0.5
_MOST_FITS = 4  # after the rough one
_MOST_SHIFT, _MOST_ZOOM, _MOST_TURN = 0.03, 0.07, 0.07  # of a settled view: shares of its side, and radians
_MOST_APART = 0.11  # of the face: the mean distance between the two networks' eyes, nose and mouth
_FEATURES = np.array([[33, 133], [263, 362], [1, 1], [13, 14]])  # the landmarks about each of BlazeFace's first points


@dataclass(frozen=True)
class Aligned:
    fit: mesh.Fit
    confirmed: bool  # by Viola-Jones


def view_of(proposal: Proposal) -> Region:
    """Return the view in which the mesh first looks for a proposed face."""
    return proposal.region.scaled(mesh.MARGIN)


def face_in(view: Region) -> Region:
    """Return the square that a face fills in the mesh's view of it."""
    return view.scaled(1 / mesh.MARGIN)


def settle(picture: Picture, view: Region) -> mesh.Fit | None:
    """Fit the mesh, each time in the view that the last fit gives, until that view stays where it is."""
    for number in range(_MOST_FITS):
        fit = mesh.fit(picture, view)
        if fit.logit < HOPELESS_LOGIT:
            return None
        after = fit.next_region()
        x, y, zoom = after.x - view.x, after.y - view.y, after.side / view.side - 1
        turn = math.remainder(after.angle - view.angle, math.tau)
        if math.hypot(x, y) < _MOST_SHIFT * view.side and abs(zoom) < _MOST_ZOOM and abs(turn) < _MOST_TURN:
            return fit if fit.logit >= _LEAST_LOGIT else None
        step = 1 if number < 2 else 0.5  # by now it is more likely to swing to and fro than to be on its way
        view = Region(view.x + step * x, view.y + step * y, view.side * (1 + step * zoom), view.angle + step * turn)
    return None


def align(picture: Picture, proposal: Proposal, view: Region, again: bool = True) -> Aligned | None:
    """Return the settled mesh of a proposed face, starting from `view`, unless it is no face or cannot be fitted.

    With `again`, a mesh that settled in the wrong place or the wrong way up gets one fresh start.
    """
    fit = settle(picture, view)
    if fit is None:
        return None
    confirmed = proposal.by_viola_jones or viola_jones.confirms(fit.rgb)
    sure = fit.logit >= (_SURE_LOGIT if confirmed else _SURE_LOGIT + _FAR_SURER)
    if sure and _agree(fit, proposal) and (confirmed or proposal.score >= SURE_SCORE):
        return Aligned(fit, confirmed)
    face = face_in(fit.region)
    close = blazeface.look_closely(picture, face, LEAST_CLOSE_SCORE)
    if again and not sure:
        other_way_up = replace(face, angle=face.angle + math.pi)
        if likelier := blazeface.look_closely(picture, other_way_up, close.score if close else LEAST_CLOSE_SCORE):
            turned = align(picture, likelier, view_of(likelier), again=False)
            if turned and turned.fit.logit > fit.logit + _FAR_SURER:
                return turned
            if not confirmed:
                return None  # nothing tells which way up it is
    if close is None:
        return None
    if _agree(fit, close):
        return Aligned(fit, confirmed) if confirmed or close.score >= CLOSE_SCORE else None
    return align(picture, close, view_of(close), again=False) if again and close.score >= SURE_SCORE else None


def _agree(fit: mesh.Fit, proposal: Proposal) -> bool:
    if proposal.points is None:
        return False
    pairs = fit.points[_FEATURES].tolist()
    apart = sum(abs((one + other) / 2 - point) for (one, other), point in zip(pairs, proposal.points, strict=False))
    return bool(apart / len(pairs) < _MOST_APART * face_in(fit.region).side)
