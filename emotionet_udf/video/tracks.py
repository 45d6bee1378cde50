"""Joins blocks into one video: frames get their numbers, and faces their tracks."""

from collections.abc import Iterable, Iterator

import numpy as np

from emotionet_udf.imaging.picture import Region
from emotionet_udf.video.blocks import Block
from emotionet_udf.video.tracking import near

_SAME_PLACE = 0.4  # of the view, which is half as wide again as the face
_MOST_GROWTH = 1.6
_MOST_PLACES = 500


def linked(blocks: Iterable[Block]) -> Iterator[Block]:
    """Count `frame` and `at` from the video's start, and give each face a `track`.

    A face that appears takes the track that was last seen in its place, however long ago, or else a new one.
    """
    decoded = kept = tracks = 0
    places: dict[int, tuple[int, Region]] = {}  # by track: when it was last seen, and where
    for block in blocks:
        faces = block.faces
        if faces:
            faces = faces | {"at": faces["at"] + kept, "track": np.empty_like(faces["number"])}
            track_of: dict[int, int] = {}
            for rows in np.split(np.arange(len(faces["at"])), np.flatnonzero(np.diff(faces["at"])) + 1):
                views = {int(faces["number"][row]): Region(*faces["view"][row].tolist()) for row in rows}
                if views.keys() - track_of.keys():
                    _take_places(views, track_of, places)
                for row, (number, view) in zip(rows, views.items(), strict=True):
                    if number not in track_of:
                        track_of[number], tracks = tracks, tracks + 1
                    faces["track"][row] = track_of[number]
                    places[track_of[number]] = int(faces["at"][row]), view
            places = dict(sorted(places.items(), key=lambda place: place[1][0])[-_MOST_PLACES:])
        frames = block.frames | {"frame": block.frames["frame"] + decoded}
        yield Block(block.decoded, frames, faces, block.scores, kept)
        decoded, kept = decoded + block.decoded, kept + len(block.frames["frame"])


def _take_places(views: dict[int, Region], track_of: dict[int, int], places: dict[int, tuple[int, Region]]) -> None:
    """Give the new faces of a frame the free tracks of their places: the latest seen first, then the nearest."""
    taken = {track_of[number] for number in views if number in track_of}
    pairs = [
        (-seen, (view.x - place.x) ** 2 + (view.y - place.y) ** 2, number, track)
        for number, view in views.items()
        for track, (seen, place) in places.items()
        if near(view, place, _SAME_PLACE) and 1 / _MOST_GROWTH < view.side / place.side < _MOST_GROWTH
    ]
    for *_, number, track in sorted(pairs):
        if number not in track_of and track not in taken:
            track_of[number] = track
            taken.add(track)
