"""Tells a video by its first bytes, and opens it so that FFmpeg reads that one file and nothing else."""

import re
from typing import IO

import av
from av.container import InputContainer

from emotionet_udf.imaging.decoding import BadImage, TooLarge, sniff

HEAD_BYTES = 1024
MAX_VIDEO_BYTES = 256 << 30
MAX_FRAME_PIXELS = 8192 * 4352

# FFmpeg's name for each container. Playlists, manifests and image sequences name other files, so they are not here.
_SIGNATURES = {
    "mov": rb".{4}(ftyp|moov|mdat)|\0\0..(wide|free|skip|pnot)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF.{4}AVI ",
    "mpeg": rb"\0\0\x01\xba",
    "mpegvideo": rb"\0\0\x01\xb3",
    "mxf": rb"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02",
    "dv": rb"\x1f\x07\0[\x3f\xbf]",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "flv": rb"FLV\x01",
    "ogg": rb"OggS\0",
    "yuv4mpegpipe": rb"YUV4MPEG2 ",
    # Packets of 188 bytes, or a camcorder's 192, start with G. A recording may begin in the middle of one.
    "mpegts": rb".{0,191}?((G[^G].{186}){4}|(G[^G].{190}){4})",
}


def container_of(head: bytes) -> str | None:
    """Return the container of a file that starts with these `HEAD_BYTES`, if it is a video's. No native code runs."""
    name = next((name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)
    if name:
        try:
            sniff(head, len(head))  # HEIC and AVIF photos come in MP4's container
        except BadImage:
            return name
    return None


def is_video_else_image(head: bytes, size: int) -> bool:
    """Tell whether a local file is a video or an image. Raises `BadImage` if it is neither, or too large."""
    if container_of(head):
        _check_size(size)
        return True
    try:
        sniff(head, size)
    except BadImage as error:
        raise type(error)(str(error).replace("image format", "image or video format")) from None
    return False


def _check_size(size: int) -> None:
    if size > MAX_VIDEO_BYTES:
        raise TooLarge(f"the file is over the limit of {MAX_VIDEO_BYTES >> 30} GB for a video")


def open_container(file: IO[bytes]) -> InputContainer:
    """Open a seekable file from its start. Raises `BadImage`."""
    _check_size(file.seek(0, 2))
    file.seek(0)
    name = container_of(file.read(HEAD_BYTES))
    if name is None:
        raise BadImage("not in a known video format")
    file.seek(0)
    try:
        return av.open(
            file,
            "r",
            format=name,
            options={"max_pixels": str(MAX_FRAME_PIXELS), "threads": "1"},
            container_options={"protocol_whitelist": "none"},
            buffer_size=1 << 18,
        )
    except av.FFmpegError:
        raise BadImage("damaged video: its header cannot be read") from None
