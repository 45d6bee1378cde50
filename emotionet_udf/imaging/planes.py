"""Views of a video's frame, cut from its planes of brightness and colour before anything is converted to RGB."""

import math

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from emotionet_udf.imaging.picture import Picture, Pixels, Region

FORMATS = ("yuv420p", "yuvj420p")  # nearly all video


class PlanarPicture(Picture):
    """A frame in one of `FORMATS` that is shown so many quarter `turns` anticlockwise. Only `view` has colour."""

    def __init__(self, frame: av.VideoFrame, turns: int, converter: VideoReformatter) -> None:
        planes = [
            np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
            for plane in frame.planes
        ]
        upright = np.rot90(planes[0], turns)
        super().__init__(upright, upright.shape[1], upright.shape[0])
        self._planes = [Picture(plane, frame.width, frame.height, 2 if at else 1) for at, plane in enumerate(planes)]
        self._frame, self._turns, self._converter = frame, turns, converter

    def view(self, region: Region, size: int, repeat_edge: bool = True) -> Pixels:
        if size % 2 or not repeat_edge:
            raise NotImplementedError("colour planes are half the size, and their zero is not black")
        frame = self._frame
        at = complex(region.x - self.width / 2, region.y - self.height / 2) * 1j**self._turns
        angle = region.angle + self._turns * math.pi / 2
        stored = Region(frame.width / 2 + at.real, frame.height / 2 + at.imag, region.side, angle)
        planes = [plane.view(stored, size // plane.reduction) for plane in self._planes]
        small = av.VideoFrame.from_numpy_buffer(np.concatenate(planes, None).reshape(-1, size), frame.format.name)
        small.colorspace, small.color_range = frame.colorspace, frame.color_range
        return np.asarray(self._converter.reformat(small, format="rgb24", threads=1).to_ndarray(), np.uint8)
