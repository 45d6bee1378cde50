"""How many faces are found, and how well they are fitted: python scripts/benchmarks/faces.py DATA

`groups` scores real scenes against their labellers' boxes. `pasted`, `sheets` and `turned` put portraits at known
places, and compare each mesh with that of the portrait alone. `portraits` counts the labelled faces that are found,
and `speed` times the filter stage's work on a raw crawl.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from emotionet_udf.faces.detection import read_faces
from emotionet_udf.faces.face import Face
from emotionet_udf.photos import examine
from support.pictures import encoded, photo
from support.scenes import MISFIT, landmarks, misfit, pasted

LEAST_BOX, SAME_BOX = 48, 0.25  # pixels of a box's longer side; the share of their union that two boxes have in common
SCENE_SIZES = (640, 427), (1280, 853), (1920, 1080), (900, 1200), (4000, 1000)


def overlap(face: Face, box: Face) -> float:
    across = min(face.x + face.width, box.x + box.width) - max(face.x, box.x)
    down = min(face.y + face.height, box.y + box.height) - max(face.y, box.y)
    shared = max(across, 0) * max(down, 0)
    return shared / (face.width * face.height + box.width * box.height - shared)


def groups(data: Path, seed: int) -> None:
    """The thresholds were chosen on every other scene by name. The rest serve to check changes."""
    counts = {"tuned on": Counter(), "checked on": Counter()}
    for number, (name, table) in enumerate(pd.read_csv(data / "groups.csv").groupby("image")):
        count, missed = list(counts.values())[number % 2], list(table.itertuples())
        wanted = {box for box in missed if box.clear and max(box.width, box.height) >= LEAST_BOX}
        for face in read_faces((data / "groups" / name).read_bytes())[1]:
            box = max(missed, key=lambda box: overlap(face, box), default=None)
            count["faces"] += 1
            if box and overlap(face, box) >= SAME_BOX:
                missed.remove(box)
            else:
                count["false"] += 1
        count.update(wanted=len(wanted), found=len(wanted - set(missed)))
    for part, n in (counts | {"all": sum(counts.values(), Counter())}).items():
        found = f"{n['found']} of {n['wanted']} found ({n['found'] / n['wanted']:.1%})"
        print(f"groups, {part}: {found}; {n['false']} of {n['faces']} false ({n['false'] / n['faces']:.1%})")


@cache
def studio(data: Path) -> list[tuple[Image.Image, np.ndarray]]:
    """Return each studio portrait with its landmarks."""
    paths = sorted((data / "studio").glob("*.jpg"))
    return [(Image.open(path).convert("RGB"), landmarks(read_faces(path.read_bytes())[1][0])) for path in paths]


def scenes(data: Path, seed: int, count: int = 400) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Yield one portrait in a photo or on a plain ground, at a tenth to a half of its long side."""
    chance, rockets = random.Random(seed), [photo("rocket").resize(size) for size in SCENE_SIZES]
    for _ in range(count):
        scene = chance.choice(rockets).copy()
        if chance.random() < 0.3:
            scene.paste(tuple(chance.choices(range(256), k=3)), (0, 0, *scene.size))
        side = min(max(100, round(max(scene.size) / 10 * 5 ** chance.random() ** 2)), *scene.size)
        corner = chance.randint(0, scene.width - side), chance.randint(0, scene.height - side)
        yield scene, pasted(scene, *chance.choice(studio(data)), corner, side)


def verdict(scene: Image.Image, points: np.ndarray) -> str:
    errors = [misfit(face, points) for face in read_faces(encoded(scene, quality=90))[1]]
    if len(errors) != 1:
        return "doubled" if errors else "missed"
    return "misfitted" if errors[0] > MISFIT else "right"


def pasted_portraits(data: Path, seed: int) -> None:
    print("pasted:", dict(Counter(verdict(*scene) for scene in scenes(data, seed))))


def turned(data: Path, seed: int) -> None:
    for quarters in (1, 2, 3):
        verdicts = Counter()
        for portrait, points in studio(data):
            for _ in range(quarters):
                portrait = portrait.transpose(Image.Transpose.ROTATE_90)
                points = np.stack([points[:, 1], portrait.height - points[:, 0]], axis=1)
            verdicts[verdict(portrait, points)] += 1
        print(f"turned by {90 * quarters} degrees:", dict(verdicts))


def sheets(data: Path, seed: int) -> None:
    """Contact sheets of the faces that are found on their own."""
    chance, paths = random.Random(seed), sorted((data / "faces/images").rglob("*.jpg"))
    paths = [path for path in chance.sample(paths, 250) if len(read_faces(path.read_bytes())[1]) == 1]
    for columns, rows, cell in (3, 2, 200), (4, 4, 150), (6, 4, 200), (8, 5, 200), (10, 10, 100):
        found = []
        for _ in range(4):
            sheet = Image.new("RGB", (columns * cell, rows * cell))
            for at, path in enumerate(chance.sample(paths, columns * rows)):
                sheet.paste(Image.open(path).resize((cell, cell)), (at % columns * cell, at // columns * cell))
            faces = read_faces(encoded(sheet, quality=90))[1]
            found.append(len({((f.x + f.width / 2) // cell, (f.y + f.height / 2) // cell) for f in faces}))
        print(f"sheets of {columns * rows}: {found}")


def portraits(data: Path, seed: int) -> None:
    labels = pd.read_csv(data / "faces/labels.csv").query("photo == 1 and split == 'train'")
    some = labels.sample(frac=1, random_state=seed).groupby("database").head(300)
    found = some["image"].map(lambda name: bool(examine((data / "faces" / name).read_bytes()).faces))
    print("portraits:", {name: f"{share:.1%}" for name, share in found.groupby(some["database"]).mean().items()})
    verdicts = Counter()
    for name in some["image"].head(300):
        faces = read_faces(encoded(Image.open(data / "faces" / name).rotate(180), quality=92))[1]
        verdicts["missed" if not faces else "right" if all(abs(face.roll) > 90 for face in faces) else "misfitted"] += 1
    print("portraits upside down:", dict(verdicts))


def speed(data: Path, seed: int) -> None:
    files = [path.read_bytes() for path in sorted((data / "crawl").rglob("*")) if path.is_file()]
    start = time.process_time()
    faces = sum(len(examine(file, fingerprinted=True).faces) for file in files)
    print(f"speed: {faces} faces, {1000 * (time.process_time() - start) / len(files):.1f} ms of CPU an image")


def main() -> None:
    parts = {"groups": groups, "pasted": pasted_portraits} | {f.__name__: f for f in (turned, sheets, portraits, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name in options.only:
        parts[name](options.data, options.seed)


if __name__ == "__main__":
    main()
