"""Measures blinks, steadiness and the baseline. Usage: video_series.py DATA [MODEL]

DATA holds clips/, clips.csv (clip, first, last, kind) and studio/ (NAME_neutral.jpg and NAME_smiling.jpg).
"""

import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from emotionet_udf.photos import Coder
from emotionet_udf.recognition.model import Model
from emotionet_udf.video import blocks, timeline
from emotionet_udf.video.clip import Clip, read_baseline
from emotionet_udf.video.episodes import Episodes
from support.videos import write_video

LABELLED_FRAMES = 480
TUNED_ON = ("d10.mp4", "d3.mp4", "d9.mp4", "grid_bbaf2n.mpg", "grid_lbbc2a.mpg", "pexels.mp4")  # and half the sitters
QUICK_AUS = (25, 26, 43, 45)  # speech and blinks move these within two frames
HELD, FADE = 24, 6  # frames of each expression, and between them


def measured(path, coder):
    with Clip(path) as clip:
        return list(blocks.measure(clip.video, coder, stop=2))


def rows_of(measures, coder, baseline=None):
    return pa.concat_tables(timeline.code(lambda: measures, coder, baseline))


def runs(present):
    edges = np.diff(present.astype(int), prepend=0, append=0)
    return list(zip(np.flatnonzero(edges == 1), np.flatnonzero(edges == -1) - 1, strict=True))


def clip_counts(rows, labels, aus):
    rows = rows.filter(rows["frame"].to_numpy() < LABELLED_FRAMES)
    (found := Episodes()).add(rows)
    episodes, counts, moves = found.table().to_pandas(), Counter(), [0]
    blinks = episodes[episodes.au == 45]
    overlap = (blinks.onset_frame.values[:, None] <= labels["last"].values) & (
        blinks.offset_frame.values[:, None] >= labels["first"].values
    )
    counts["blinks"] = (labels.kind == "blink").sum()
    counts["caught"] = overlap[:, labels.kind == "blink"].any(axis=0).sum()
    counts["false"] = (~overlap[:, labels.kind != "closed"].any(axis=1)).sum()
    for au in set(aus) - set(QUICK_AUS):
        own, raw = episodes[episodes.au == au], runs(rows[f"au{au:02d}_prob"].to_numpy() >= 0.5)
        counts.update(episodes=len(own), short=(own.offset_frame - own.onset_frame < 2).sum())
        counts.update(raw_episodes=len(raw), raw_short=sum(last - first < 2 for first, last in raw))
        # Each onset lies near one of the frame-by-frame labels, and none of those that is plain is lost.
        starts = np.array([first for first, _ in raw] or [math.inf])
        moves += [abs(starts - onset).min() for onset in own.onset_frame]
        ends = [-math.inf, *(last for _, last in raw)]
        plain = [first for (first, last), end in zip(raw, ends, strict=False) if last - first >= 4 and first - end > 5]
        moves += [abs(np.append(own.onset_frame, math.inf) - first).min() for first in plain]
    return counts, max(moves)


def studio_frames(neutral, smiling):
    """Film a sitter who goes from one photo to the other, with a sway and a camera's noise."""
    photos = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in (neutral, smiling)]
    photos = [cv2.resize(photo, (400, 400), interpolation=cv2.INTER_AREA) for photo in photos]
    noise = np.random.default_rng(0).normal(0, 3, (464, 400, 3)).astype(np.float32)
    for number in range(2 * HELD + FADE):
        share = float(np.clip((number - HELD + 1) / (FADE + 1), 0, 1))
        matrix = cv2.getRotationMatrix2D((200, 300), 2 * math.sin(number / 9), 1 + 0.02 * math.sin(number / 13))
        blend = cv2.addWeighted(photos[0], 1 - share, photos[1], share, 0)
        moved = cv2.warpAffine(blend, matrix, (400, 400), borderMode=cv2.BORDER_REPLICATE)
        yield (moved + noise[number * 7 % 64 :][:400]).clip(0, 255).astype(np.uint8)


def sitter_counts(whole, smile_alone, neutral, coder):
    def listed(measures, words):
        rows = rows_of(measures, coder, read_baseline(words, coder.detector))
        return [aus or [] for aus in rows["aus"].to_pylist()]

    def smiles(frames):
        return np.mean([12 in aus for aus in frames]) > 0.5

    counts, plain = {}, listed(whole, None)
    for name, words in {"none": None, "photo": str(neutral), "stretch": "0-0.39", "track": "track"}.items():
        frames = listed(whole, words)
        rest = frames[HELD // 2 : HELD]  # after the stretch that is named
        smiled, kept = smiles(plain[-HELD:]), smiles(frames[-HELD:])
        counts[name] = Counter(frames=len(rest), clear=rest.count([]), smiles=smiled, lost=smiled and not kept)
    smiled, kept = (smiles(listed(smile_alone, words)) for words in (None, "track"))
    counts["track, smiling throughout"] = Counter(smiles=smiled, lost=smiled and not kept)
    return counts


def sitter_measures(neutral, coder):
    frames = list(studio_frames(neutral, neutral.with_name(neutral.name.replace("neutral", "smiling"))))
    with tempfile.TemporaryDirectory() as folder:
        clips = (write_video(Path(folder) / "clip.mp4", own) for own in (frames, frames[-HELD:]))
        return [measured(path, coder) for path in clips]


def main(data, coder):
    labels, clips, moves, sitters = pd.read_csv(data / "clips.csv"), {}, Counter(), {}
    for path in sorted((data / "clips").iterdir()):
        rows = rows_of(measured(path, coder), coder)
        counts, move = clip_counts(rows, labels[labels["clip"] == path.name], coder.model.aus)
        for group in ("all", "tuned on" if path.name in TUNED_ON else "others"):
            clips.setdefault(group, Counter()).update(counts)
            moves[group] = max(moves[group], move)
    table = pd.DataFrame(clips).T
    table = table.assign(short_share=table.short / table.episodes, raw_share=table.raw_short / table.raw_episodes)
    print(table.assign(furthest_onset=pd.Series(moves)).round(3).to_string(), end="\n\n")
    for at, neutral in enumerate(sorted((data / "studio").glob("*_neutral.jpg"))):
        for name, counts in sitter_counts(*sitter_measures(neutral, coder), neutral, coder).items():
            for group in ("all", "others" if at % 2 else "tuned on"):
                sitters.setdefault((name, group), Counter()).update({key: int(n) for key, n in counts.items()})
    table = pd.DataFrame(sitters).T.sort_index()
    print(table.assign(clear_share=table.clear / table.frames).round(3).to_string())


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(Path(sys.argv[1]), Coder(Model.load(Path(sys.argv[2]) if sys.argv[2:] else None)))
