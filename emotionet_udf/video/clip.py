"""Codes one video file from start to end, by the same steps as a run."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import Status
from emotionet_udf.imaging.containers import HEAD_BYTES, container_of
from emotionet_udf.imaging.decoding import read_file
from emotionet_udf.imaging.video import Video
from emotionet_udf.photos import Coder, examine
from emotionet_udf.video import blocks, timeline
from emotionet_udf.video.baseline import Baseline, NoBaseline, names_a_photo


def is_video(path: Path) -> bool:
    """Tell by its content. A pipe is never taken for one, as a look at it would use it up."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return container_of(file.read(HEAD_BYTES)) is not None
    return False


def read_baseline(text: str | None, detector: str) -> Baseline | None:
    """Return the baseline that a user's words name, which may be the path of a photo."""
    if text is None or not names_a_photo(text):
        return Baseline.parse(text) if text else None
    try:
        found = examine(read_file(Path(text).expanduser()), detector)
    except OSError:
        raise UserError(f"the baseline {text!r} is not a photo, seconds such as 0-5, or 'track'") from None
    if found.status not in (Status.FACES, Status.NO_FACE):
        raise NoBaseline(f"the baseline photo cannot be read: {found.detail}")
    return Baseline.of_photo([face.crop for face in found.faces.values()])


class Clip(ExitStack):
    """An open video file. It raises `OSError` and `BadImage`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with ExitStack() as opening:
            self.video = Video(opening.enter_context(path.open("rb")))
            self.outline = self.video.outline()
            self.push(opening.pop_all())

    def rows(
        self,
        coder: Coder,
        fps: float | None = None,
        baseline: Baseline | None = None,
        crops: bool = False,
        reached: Callable[[float], None] = lambda seconds: None,
    ) -> Iterator[pa.Table]:
        """Yield rows in `frame_columns`, some seconds at a time. `reached` hears how far the reading is."""

        def measured() -> Iterator[blocks.Block]:
            for block in blocks.measure(self.video, coder, fps, crops=crops, threaded=True):
                reached(float(block.frames["seconds"][-1]))
                yield block

        if baseline is None:
            yield from timeline.code(measured, coder)
            return
        with tempfile.TemporaryFile() as spool:  # a baseline needs two passes, and memory must not grow with a video
            blocks.write_blocks(spool, measured())
            yield from timeline.code(lambda: blocks.read_blocks(spool), coder, baseline)
