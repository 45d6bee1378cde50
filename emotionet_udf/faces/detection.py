"""Finds every face of an image: BlazeFace proposes, the mesh aligns, and Viola-Jones confirms."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from emotionet_udf.faces import blazeface, mesh, viola_jones
from emotionet_udf.faces.blazeface import Proposal
from emotionet_udf.faces.face import CROP_SIZE, Crop, Face
from emotionet_udf.imaging.decoding import decode
from emotionet_udf.imaging.picture import Picture, Region

BLAZEFACE, VIOLA_JONES = "blazeface", "viola-jones"
LEAST_FACE = 28  # pixels from brows to chin; a smaller face shows too little to code
NO_FACE = f"no face of {LEAST_FACE} pixels or more"

# BlazeFace's scores: a place worth a closer look, a face worth meshing, and one that needs no second opinion.
_HINTED, _PROPOSED, _CLEAR = 0.25, 0.45, 0.75
_HOPELESS_LOGIT, _LEAST_LOGIT = -2.5, 0.0  # the mesh's belief in its first and its second view
_SURE_SCORE, _SURE_LOGIT = 0.65, 6.0  # what both networks must reach to overrule Viola-Jones

# The long sides at which BlazeFace scans. The first grows with the picture, which costs more to decode anyway.
_LEAST_SCAN, _USUAL_SCAN, _LARGE_SCAN, _FINEST_SCAN = 64, 96, 256, 2048
# Faces in pixels of a scan: it sees most faint ones and nearly all plain ones. A coarser scan has seen the large.
_FAINT_FACE, _PLAIN_FACE, _LARGE_FACE = 11, 19, 48
_BLIND = 2.5  # a picture that seems empty is scanned again if a faint face in it would be this many times the least
_REPEAT, _SURER = 0.2, 0.1  # a failed proposal is tried again if it moves by this share, or gains this score
_MOST_HINTS = 3
_BUSY, _BUSY_SIDE = 19, 256  # grey levels of fine detail at this size, which a fifth of faceless pictures exceed
_ENOUGH_DETAIL = 64  # decoded pixels of a face, below which a reduced JPEG is decoded again


def read_faces(data: bytes, detector: str = BLAZEFACE) -> tuple[Picture, list[Face]]:
    """Decode an image and return it with its faces, from left to right. Raises `BadImage`."""
    search = _Search(decode(data), lambda long_side: decode(data, long_side))
    faces = search.run(detector)
    return search.picture, faces


def find_faces(picture: Picture, detector: str = BLAZEFACE) -> list[Face]:
    """Return the faces of a decoded picture, from left to right."""
    return _Search(picture, lambda _: picture).run(detector)


def load_networks() -> None:
    """Load now all that images could need, so that processes forked from this one share it."""
    blank = Picture.of(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8))
    blazeface.load_all()
    viola_jones.confirms(mesh.fit(blank, Region(0, 0, CROP_SIZE)).rgb)


def face_of(picture: Picture, fit: mesh.Fit, detector_score: float | None, confirmed: bool) -> Face:
    """Return the face that a mesh was fitted to."""
    points = np.ascontiguousarray(fit.in_image().T)
    left, top = np.maximum(points.min(axis=1), 0).round().astype(int).tolist()
    right, bottom = np.minimum(points.max(axis=1), (picture.width, picture.height)).round().astype(int).tolist()
    to_image = fit.region.to_image(CROP_SIZE)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (picture.width, picture.height)
    outline = (corners - to_image[:, 2]) @ np.linalg.inv(to_image[:, :2]).T
    crop = Crop.of(fit.rgb, fit.landmarks, np.concatenate([maps.ravel() for maps in fit.maps]), outline)
    box = left, top, right - left, bottom - top
    return Face(*box, *fit.pose(), detector_score, fit.score, confirmed, crop, to_image)


@dataclass
class _Search:
    """The search of one picture, from coarse to fine for as long as more faces may hide in it."""

    picture: Picture
    sharper: Callable[[float], Picture]  # the same picture with at least this long a side
    faces: list[Face] = field(default_factory=list)
    views: list[Region] = field(default_factory=list)
    tried: list[Proposal] = field(default_factory=list)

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
        close_ups = [] if self.faces else blazeface.scan_close_up(self.picture, _PROPOSED)
        self._check([proposal for proposal in seen if proposal.score < _CLEAR] + close_ups)
        self._follow(seen, size / longest)
        if not self.faces and faint > _BLIND * size:
            size = self._rescan(2 * size)
        if not self.faces and faint > 1.3 * size and _detail(self.picture) > _BUSY:
            self._probe(longest * _FAINT_FACE / size)
        while size < min(_FINEST_SCAN, plain / 1.5) and self._may_hide_more(size / longest):
            size = self._rescan(min(2 * size, plain, _FINEST_SCAN))

    def _rescan(self, about: float) -> int:
        """Scan at about this size, and return the size."""
        size = _in_grains(about)
        seen, scale = blazeface.scan(self.picture, size, _HINTED), size / max(self.picture.width, self.picture.height)
        self._check(proposal for proposal in seen if proposal.region.side * scale < _LARGE_FACE)
        self._follow(seen, scale)
        return size

    def _follow(self, seen: list[Proposal], scale: float) -> None:
        """Look again, closely, at the likeliest of the small things that a scan could not make out."""
        small = [p for p in seen if 0.8 * LEAST_FACE < p.region.side < _PLAIN_FACE / scale and not self._has(p.region)]
        for hint in sorted(small, key=lambda proposal: -proposal.score)[:_MOST_HINTS]:
            self._check(blazeface.look_at(self.picture, hint.region, blazeface.SMALL_TILE, _PROPOSED))

    def _probe(self, side: float) -> None:
        """Look in the middle for a crowd of faces under this size. It gives no hint, but makes a busy picture."""
        for smaller in (0.8 * side, 0.4 * side):
            if not self.faces and smaller > 0.8 * LEAST_FACE:
                middle = Region(self.picture.width / 2, self.picture.height / 2, smaller)
                self._check(blazeface.look_at(self.picture, middle, blazeface.WIDE_TILE, _PROPOSED))

    def _may_hide_more(self, scale: float) -> bool:
        """Tell whether a scan at this scale may have missed a face like those found. With more, that is likelier."""
        least = min((view.side for view in self.views), default=math.inf) / mesh.MARGIN
        return least * scale < min(_FAINT_FACE + len(self.faces), _PLAIN_FACE)

    def _check(self, proposals: Iterable[Proposal]) -> None:
        for proposal in sorted(proposals, key=lambda proposal: -proposal.score):
            if proposal.score >= _PROPOSED and proposal.region.side >= LEAST_FACE and self._is_new(proposal):
                self.tried.append(proposal)
                self._fit(proposal)

    def _fit(self, proposal: Proposal) -> None:
        self._sharpen(proposal.region, LEAST_FACE)
        view = replace(proposal.region, side=mesh.MARGIN * proposal.region.side)
        # Such a proposal needs Viola-Jones in the end, which is cheaper than the mesh and refuses most of them.
        if proposal.score < _SURE_SCORE and not viola_jones.confirms(self.picture.view(view, CROP_SIZE // 2)):
            return
        rough = mesh.fit(self.picture, view)
        if rough.logit < _HOPELESS_LOGIT or self._has(view := rough.next_region()):
            return
        self._sharpen(proposal.region, _ENOUGH_DETAIL)  # only now, as many small proposals end above
        fit = mesh.fit(self.picture, view)
        if fit.logit < _LEAST_LOGIT:
            return
        confirmed = proposal.by_viola_jones or viola_jones.confirms(fit.rgb)
        if confirmed or (proposal.score >= _SURE_SCORE and fit.logit >= _SURE_LOGIT):
            face = face_of(self.picture, fit, None if proposal.by_viola_jones else proposal.score, confirmed)
            if min(face.width, face.height) > LEAST_FACE / 2:  # else it lies mostly outside the picture
                self.faces.append(face)
                self.views.append(view)

    def _sharpen(self, face: Region, pixels: int) -> None:
        """Decode again if a face has fewer pixels than this and the original has more."""
        if self.picture.reduction > 1 and face.side / self.picture.reduction < pixels:
            self.picture = self.sharper(max(self.picture.width, self.picture.height) * _ENOUGH_DETAIL / face.side + 8)

    def _is_new(self, proposal: Proposal) -> bool:
        """Tell whether a proposal is neither a face that was found nor a repeat of one that failed."""
        new = proposal.region
        return not self._has(replace(new, side=mesh.MARGIN * new.side)) and not any(
            math.dist((new.x, new.y, new.side), (old.region.x, old.region.y, old.region.side)) < _REPEAT * new.side
            and proposal.score < old.score + _SURER
            for old in self.tried
        )

    def _has(self, view: Region) -> bool:
        """Tell whether a view is centred within a face that was already found, or on one."""
        return any(math.hypot(view.x - v.x, view.y - v.y) < 0.25 * max(v.side, view.side) for v in self.views)


def _detail(picture: Picture) -> float:
    return float(np.abs(cv2.Laplacian(picture.grey(_BUSY_SIDE), cv2.CV_16S)).mean())


def _in_grains(size: float) -> int:
    return blazeface.GRAIN * round(size / blazeface.GRAIN)
