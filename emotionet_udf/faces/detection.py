"""Finds every face of an image: BlazeFace proposes, the mesh aligns, and Viola-Jones confirms."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from emotionet_udf.faces import alignment, blazeface, mesh, viola_jones
from emotionet_udf.faces.blazeface import Proposal
from emotionet_udf.faces.face import CROP_SIZE, Crop, Face
from emotionet_udf.imaging.decoding import decode
from emotionet_udf.imaging.picture import Picture, Region

BLAZEFACE, VIOLA_JONES = "blazeface", "viola-jones"
LEAST_FACE = 28  # pixels from brows to chin; a smaller face shows too little to code
NO_FACE = f"no face of {LEAST_FACE} pixels or more"
TURNED_AWAY = "a face is turned too far to code"

# BlazeFace's scores: a place worth a closer look, a face worth meshing, and one that a scan saw plainly.
_HINTED, _PROPOSED, _CLEAR = 0.25, 0.45, 0.75

# The long sides at which BlazeFace scans. The first grows with the picture, which costs more to decode anyway.
_LEAST_SCAN, _USUAL_SCAN, _LARGE_SCAN, _FINEST_SCAN = 64, 96, 256, 2048
# Faces in pixels of a scan: it sees most faint ones and nearly all plain ones. A coarser scan has seen the large.
_FAINT_FACE, _PLAIN_FACE, _LARGE_FACE = 11, 19, 48
_BLIND = 2.5  # a picture that seems empty is scanned again if a faint face in it would be this many times the least
_REPEAT, _SURER = 0.2, 0.1  # a failed proposal is tried again if it moves by this share, or gains this score
_MOST_HINTS = 3  # and one more for each face found
_BUSY, _BUSY_SIDE = 19, 256  # grey levels of fine detail at this size, which a fifth of faceless pictures exceed
_NEXT_DOOR, _NEIGHBOUR_SCORE = 1.65, 0.55  # how many faces away a neighbour is looked for, and what it must score
_CROWD, _NO_ROOM = 6, 0.3  # so many faces are a crowd; a face with this share of the long side is not in one
_ENOUGH_DETAIL = 64  # decoded pixels of a face, below which a reduced JPEG is decoded again


def search(data: bytes, detector: str = BLAZEFACE) -> tuple[Picture, list[Face], str]:
    """Decode an image. Return it, its faces from left to right, and what to say if it has none. Raises `BadImage`."""
    state = _Search(decode(data), lambda long_side: decode(data, long_side))
    faces = state.run(detector)
    return state.picture, faces, TURNED_AWAY if state.saw_profile else NO_FACE


def read_faces(data: bytes, detector: str = BLAZEFACE) -> tuple[Picture, list[Face]]:
    """Decode an image and return it with its faces, from left to right. Raises `BadImage`."""
    return search(data, detector)[:2]


def find_faces(picture: Picture, detector: str = BLAZEFACE, known: Iterable[Face] = ()) -> list[Face]:
    """Return the faces of a decoded picture, from left to right, less those that are `known` already."""
    places = [alignment.face_in(Region.shown_by(face.to_image, CROP_SIZE)) for face in known]
    return _Search(picture, lambda _: picture, places=places).run(detector)


def load_networks() -> None:
    """Load now all that images could need, so that processes forked from this one share it."""
    blank = Picture.of(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8))
    blazeface.load_all()
    viola_jones.confirms(mesh.fit(blank, Region(0, 0, CROP_SIZE)).rgb)


def face_of(picture: Picture, fit: mesh.Fit, detector_score: float | None, confirmed: bool) -> Face:
    """Return the face that a mesh was fitted to."""
    left, top, right, bottom = mesh.bounds(fit.points)
    width, height, (corner, step) = picture.width, picture.height, fit.region.placing(CROP_SIZE)
    left, top, right, bottom = map(round, (max(left, 0), max(top, 0), min(right, width), min(bottom, height)))
    corners = [(point - corner) / step for point in (0, width, complex(width, height), complex(0, height))]
    outline = np.array([(point.real, point.imag) for point in corners])
    maps = np.concatenate([np.einsum("yxc->c", layer) / layer[..., 0].size for layer in fit.maps])
    crop = Crop.of(fit.rgb, fit.landmarks, maps, outline)
    box = left, top, right - left, bottom - top
    return Face(*box, *fit.pose(), detector_score, fit.score, confirmed, crop, fit.region.to_image(CROP_SIZE))


@dataclass
class _Search:
    """The search of one picture, from coarse to fine for as long as more faces may hide in it."""

    picture: Picture
    sharper: Callable[[float], Picture]  # the same picture with at least this long a side
    faces: list[Face] = field(default_factory=list)
    places: list[Region] = field(default_factory=list)  # the square that each face fills, known ones too
    scanned: list[Proposal] = field(default_factory=list)
    tried: list[Proposal] = field(default_factory=list)
    saw_profile: bool = False

    def run(self, detector: str) -> list[Face]:
        if min(self.picture.width, self.picture.height) >= LEAST_FACE:
            if detector == VIOLA_JONES:
                self._check(viola_jones.scan(self.picture))
            else:
                self._scan()
        return sorted(self.faces, key=lambda face: (face.x, face.y))

    def _scan(self) -> None:
        longest = max(self.picture.width, self.picture.height)
        faint, plain = (longest * pixels / LEAST_FACE for pixels in (_FAINT_FACE, _PLAIN_FACE))
        size = _in_grains(max(_LEAST_SCAN, min(faint, _USUAL_SCAN), min(longest / 10, _LARGE_SCAN)))
        seen = blazeface.scan(self.picture, size, _HINTED)
        self._check([proposal for proposal in seen if proposal.score >= _CLEAR])
        close_ups = [] if self.places else blazeface.scan_close_up(self.picture, _PROPOSED)
        self._check([proposal for proposal in seen if proposal.score < _CLEAR] + close_ups)
        self.scanned += seen
        self._follow(seen, size / longest)
        if not self.places and faint > _BLIND * size:
            size = self._rescan(2 * size)
        if not self.places and faint > 1.3 * size and _detail(self.picture) > _BUSY:
            self._probe(longest * _FAINT_FACE / size)
        while size < min(_FINEST_SCAN, plain / 1.5) and self._may_hide_more(size / longest):
            size = self._rescan(min(2 * size, plain, _FINEST_SCAN))
        self._look_next_door()

    def _rescan(self, about: float) -> int:
        """Scan at about this size, and return the size."""
        size = _in_grains(about)
        seen, scale = blazeface.scan(self.picture, size, _HINTED), size / max(self.picture.width, self.picture.height)
        self._check(p for p in seen if p.region.side * scale < _LARGE_FACE or p.score >= alignment.SURE_SCORE)
        self.scanned += seen
        self._follow(seen, scale)
        return size

    def _follow(self, seen: list[Proposal], scale: float) -> None:
        """Look again, closely, at the likeliest of the small things that a scan could not make out."""
        small = [p for p in seen if 0.8 * LEAST_FACE < p.region.side < _PLAIN_FACE / scale and not self._has(p.region)]
        for hint in sorted(small, key=lambda proposal: -proposal.score)[: _MOST_HINTS + len(self.places)]:
            if not self._has(hint.region) and hint not in self.tried:
                self._try_closely(hint, alignment.LEAST_CLOSE_SCORE)

    def _probe(self, side: float) -> None:
        """Look in the middle for a crowd of faces under this size. It gives no hint, but makes a busy picture."""
        for smaller in (0.8 * side, 0.4 * side):
            if not self.places and smaller > 0.8 * LEAST_FACE:
                middle = Region(self.picture.width / 2, self.picture.height / 2, smaller)
                self._check(blazeface.look_at(self.picture, middle, _PROPOSED))

    def _look_next_door(self) -> None:
        """Look beside each face that the scans hardly saw, and so on from face to face.

        The scans are nearly blind to faces that are packed together, as on a contact sheet.
        """
        width, height = self.picture.width, self.picture.height
        visited: list[Region] = []
        for face in self.places:  # which grows meanwhile
            plain = any(p.score >= _CLEAR and _coincide(p.region, face) for p in self.scanned)
            if face.side > _NO_ROOM * max(width, height) or (plain and len(self.places) < _CROWD):
                continue
            step = _NEXT_DOOR * face.side
            for x, y in (
                (face.x + step, face.y),
                (face.x - step, face.y),
                (face.x, face.y + step),
                (face.x, face.y - step),
            ):
                known = any(math.hypot(x - old.x, y - old.y) < face.side / 2 for old in self.places + visited)
                if 0 < x < width and 0 < y < height and not known:
                    visited.append(Region(x, y, face.side))
                    self._check(blazeface.look_around(self.picture, visited[-1], _NEIGHBOUR_SCORE))

    def _may_hide_more(self, scale: float) -> bool:
        """Tell whether a scan at this scale may have missed a face like those found. With more, that is likelier."""
        least = min((place.side for place in self.places), default=math.inf)
        return least * scale < min(_FAINT_FACE + len(self.places), _PLAIN_FACE)

    def _check(self, proposals: Iterable[Proposal]) -> None:
        for proposal in sorted(proposals, key=lambda proposal: -proposal.score):
            if proposal.score >= _PROPOSED and proposal.region.side >= LEAST_FACE and self._is_new(proposal):
                self.tried.append(proposal)
                self._try(proposal)

    def _try(self, proposal: Proposal) -> None:
        """Fit a proposal. If it is doubtful or the fit fails, fit what a close look makes of it."""
        self._sharpen(proposal.region, LEAST_FACE)
        if proposal.score < alignment.SURE_SCORE:
            self._try_closely(proposal, alignment.LEAST_CLOSE_SCORE)
        elif not self._fit(proposal, proposal.by_viola_jones):
            self._try_closely(proposal, alignment.CLOSE_SCORE)

    def _try_closely(self, proposal: Proposal, least_score: float) -> None:
        """Fit what a close look makes of a proposal, if that look or Viola-Jones sees a face plainly."""
        close = blazeface.look_closely(self.picture, proposal.region, least_score)
        if close is None or close.region.side < LEAST_FACE or self._has(close.region):
            return
        self._sharpen(close.region, LEAST_FACE)
        plain = close.score >= alignment.CLOSE_SCORE or viola_jones.confirms(
            self.picture.view(alignment.view_of(close), CROP_SIZE // 2)
        )
        if not (plain and self._fit(close, proposal.by_viola_jones)):
            self.saw_profile |= close.is_profile and close.score >= alignment.SURE_SCORE

    def _fit(self, proposal: Proposal, by_viola_jones: bool) -> bool:
        """Add the proposed face, and tell whether there is one. It may be one that was found before."""
        rough = mesh.fit(self.picture, alignment.view_of(proposal))
        if rough.logit < alignment.HOPELESS_LOGIT:
            return False
        if self._has(alignment.face_in(view := rough.next_region())):
            return True
        self._sharpen(proposal.region, _ENOUGH_DETAIL)  # only now, as many small proposals end above
        aligned = alignment.align(self.picture, proposal, view)
        if aligned is None:
            return False
        score = None if by_viola_jones else proposal.score
        face = face_of(self.picture, aligned.fit, score, by_viola_jones or aligned.confirmed)
        place = alignment.face_in(aligned.fit.region)
        if min(face.width, face.height) > LEAST_FACE / 2 and not self._has(place):  # else mostly outside the picture
            self.faces.append(face)
            self.places.append(place)
        return True

    def _sharpen(self, face: Region, pixels: int) -> None:
        """Decode again if a face has fewer pixels than this and the original has more."""
        if self.picture.reduction > 1 and face.side / self.picture.reduction < pixels:
            self.picture = self.sharper(max(self.picture.width, self.picture.height) * _ENOUGH_DETAIL / face.side + 8)

    def _is_new(self, proposal: Proposal) -> bool:
        """Tell whether a proposal is neither a face that was found nor a repeat of one that failed."""
        new = proposal.region
        return not self._has(new) and not any(
            math.dist((new.x, new.y, new.side), (old.region.x, old.region.y, old.region.side)) < _REPEAT * new.side
            and proposal.score < old.score + _SURER
            for old in self.tried
        )

    def _has(self, face: Region) -> bool:
        return any(_coincide(face, place) for place in self.places)


def _coincide(one: Region, other: Region) -> bool:
    """Tell whether either of two faces is centred well within the other."""
    return math.hypot(one.x - other.x, one.y - other.y) < 0.375 * max(one.side, other.side)


def _detail(picture: Picture) -> float:
    return float(np.abs(cv2.Laplacian(picture.grey(_BUSY_SIDE), cv2.CV_16S)).mean())


def _in_grains(size: float) -> int:
    return blazeface.GRAIN * round(size / blazeface.GRAIN)
