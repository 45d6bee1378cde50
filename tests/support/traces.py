"""Small photos, and whether any byte that was made from one is in a lake."""

from functools import cache
from pathlib import Path

from emotionet_jobs.lake.packs import image_id
from emotionet_udf.photos import examine
from support.pictures import encoded, photo


def _sized(name, width):
    image = photo(name)
    return encoded(image.resize((width, width * image.height // image.width)))


# Those of one letter are near copies. The rocket has no face.
PHOTOS = {
    "C": _sized("collins", 400),
    "c": _sized("collins", 300),
    "H": _sized("hopper", 340),
    "h": _sized("hopper", 255),
    "R": _sized("rocket", 200),
}
IDS = {name: image_id(data) for name, data in PHOTOS.items()}


@cache
def pieces(name):
    """Return some bytes from the middle of a photo's original, thumbnail and crops."""
    found = examine(PHOTOS[name], fingerprinted=True)
    wholes = [PHOTOS[name], found.thumbnail, *(face.crop.jpeg for face in found.faces.values())]
    return [whole[len(whole) * 2 // 3 :][:64] for whole in wholes if whole]


def stored(lake):
    """Return the photos of which a lake holds any piece."""
    everything = b"".join(file.read_bytes() for file in Path(lake).rglob("*") if file.is_file())
    return {name for name in PHOTOS if any(piece in everything for piece in pieces(name))}
