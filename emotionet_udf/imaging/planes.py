"""Views of a video's frame, cut from its planes of brightness and colour before anything is converted to RGB."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from emotionet_udf.imaging.picture import Picture, Pixels, Region

FORMATS = ("yuv420p", "yuvj420p")  # nearly all video


class PlanarPicture(Picture):
    """A frame in one of `FORMATS`. Its views, of an even size, have colour. All else shows only its brightness."""

    def __init__(self, frame: av.VideoFrame, converter: VideoReformatter) -> None:
        brightness, *colours = (
            np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
            for plane in frame.planes
        )
        super().__init__(brightness, frame.width, frame.height)
        self._colours = [Picture(plane, frame.width, frame.height, reduction=2) for plane in colours]
        self._frame, self._converter = frame, converter

    def view(self, region: Region, size: int) -> Pixels:
        planes = [super().view(region, size), *(colour.view(region, size // 2) for colour in self._colours)]
        small = av.VideoFrame.from_numpy_buffer(np.concatenate(planes, None).reshape(-1, size), self._frame.format.name)
        small.colorspace, small.color_range = self._frame.colorspace, self._frame.color_range
        return np.asarray(self._converter.reformat(small, format="rgb24", threads=1).to_ndarray(), np.uint8)
