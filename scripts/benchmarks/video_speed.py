"""Times `emotionet run` on a long video of 720p at 30 frames a second, with one face, from the file to committed rows.

The video is a loop of H.264, repeated without encoding it again. A tenth is run too: whole, to compare the memory,
and killed after its first stretch and run again, to compare the rows. Linux only.
"""

import argparse
import io
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from emotionet_jobs import api
from emotionet_udf.imaging.video import Video
from support import crashes
from support.launch import EMOTIONET, ENVIRONMENT
from support.videos import swaying, write_video
from training import resident_bytes

RATE, LOOP = 30, 250  # the loop's frames, which is also x264's usual distance between key frames
DIGEST = """
    SELECT (SELECT (count(*), sum(hash(f))) FROM (SELECT * EXCLUDE (url, crawl_id) FROM frames) f),
        (SELECT (count(*), sum(hash(e))) FROM (SELECT * EXCLUDE (url, crawl_id) FROM episodes) e)
"""


def loop_frames(clip):
    """Return half a loop of the clip, fitted into 720p, and the same backwards."""
    if clip is None:
        half = list(swaying(LOOP // 2))
    else:
        half = []
        for frame in itertools.islice(Video(io.BytesIO(clip.read_bytes())).frames(), LOOP // 2):
            rgb = frame.picture().rgb
            scale = min(1280 / rgb.shape[1], 720 / rgb.shape[0])
            matrix = np.array([[scale, 0, (1280 - scale * rgb.shape[1]) / 2], [0, scale, 0]])
            half.append(cv2.warpAffine(rgb, matrix, (1280, 720), flags=cv2.INTER_CUBIC))
    return half + half[::-1]


def repeat(loop, path, minutes):
    """Write a loop again and again, and return the seconds that it makes."""
    with av.open(str(loop)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(given := source.streams.video[0])
        packets = [packet for packet in source.demux(given) if packet.size]
        times = max(1, round(minutes * 60 * RATE / len(packets)))
        for turn, packet in itertools.product(range(times), packets):
            copy, shift = av.Packet(bytes(packet)), turn * round(len(packets) / RATE / given.time_base)
            copy.pts, copy.dts, copy.time_base = packet.pts + shift, packet.dts + shift, given.time_base
            copy.stream, copy.is_keyframe = stream, packet.is_keyframe
            target.mux(copy)
    return times * len(packets) / RATE


def timed(video, length, lake, cores):
    command = ["taskset", "-c", f"0-{cores - 1}", EMOTIONET, "run", video, "--lake", lake]
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, resident_bytes(job.pid))
            time.sleep(0.5)
    if job.returncode:
        raise SystemExit("the run failed")
    took, rows = time.monotonic() - start, digest(lake)
    size = sum(file.stat().st_size for file in lake.glob("video_*/*"))
    print(
        f"{length / 60:.1f} minutes on {cores} of the cores: {took:.0f} s, {length / took:.1f}x real time, peak memory "
        f"{peak / 1e9:.2f} GB; {rows[0][0]:,} frames and {rows[1][0]:,} episodes in {size / 1e6:.1f} MB",
        flush=True,
    )
    return took, rows


def digest(lake):
    with api.connect(lake) as db:
        return db.execute(DIGEST).fetchone()


def killed_and_rerun(video, lake):
    run = crashes.start(video, lake, 100)
    while not any(lake.glob("_stretches/*")) and run.poll() is None:
        time.sleep(0.1)
    crashes.kill(run, "everything")
    run.communicate()
    if not any(lake.glob("_stretches/*")):
        raise SystemExit("the run ended before it could be killed")
    crashes.finish(crashes.start(video, lake, 100))
    return digest(lake)


def main(clip, minutes, one_core):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        loop = write_video(folder / "loop.mp4", loop_frames(clip), RATE)
        short, long = folder / "short.mp4", folder / "long.mp4"
        _, rows = timed(short, repeat(loop, short, max(2, minutes / 10)), folder / "tenth", 2)
        print(
            "after a kill and a rerun, the rows",
            "are the same" if killed_and_rerun(short, folder / "killed") == rows else "DIFFER",
        )
        if minutes > 2:
            length = repeat(loop, long, minutes)
            print(f"the video has {long.stat().st_size * 8 / length / 1e6:.1f} Mbit/s")
            two, rows = timed(long, length, folder / "two", 2)
            if one_core:
                one, others = timed(long, length, folder / "one", 1)
                print(
                    f"two cores are {one / two:.2f}x as fast, and the rows",
                    "are the same" if others == rows else "DIFFER",
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path, nargs="?", help="footage of one face; by default a shipped photo sways")
    parser.add_argument("--minutes", type=float, default=60, help="with 2, only the short runs are made")
    parser.add_argument("--one-core", action="store_true", help="run it on one core too")
    main(**vars(parser.parse_args()))
