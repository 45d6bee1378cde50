"""Copies of a photo, as the web makes them. Each kind draws its details from `random`."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from emotionet_udf.faces.detection import find_faces
from emotionet_udf.imaging.picture import Picture

_WORDS = ["stockphoto", "© Daily Post", "PREVIEW", "example.org", "when it compiles", "Monday again"]


def jpeg(image, quality=85):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def resized(image, random):
    scale = random.choice([0.5, 0.5, 0.75, 1.5])
    method = random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    return jpeg(image.resize((round(image.width * scale), round(image.height * scale)), method))


def recompressed(image, random):
    return jpeg(image, random.choice([30, 50, 70]))


def mirrored(image, random):
    return jpeg(ImageOps.mirror(image))


def padded(image, random):
    """Bars on two sides or on all four, which add 20% in all or 20% each."""
    share = random.choice([0.1, 0.2])
    across, down = random.choice([(1, 1), (1, 1), (1, 0), (0, 1)])
    border = round(image.width * share * across), round(image.height * share * down)
    return jpeg(ImageOps.expand(image, border, random.choice(["white", "black"])))


def cropped(image, random):
    """A tenth off the width and the height, shared at random between the sides, or a tenth off every side."""
    left, top, keep = random.choice([(random.uniform(0, 0.1), random.uniform(0, 0.1), 0.9), (0.1, 0.1, 0.8)])
    width, height = image.size
    return jpeg(image.crop((width * left, height * top, width * (left + keep), height * (top + keep))))


def close_up(image, random):
    """All the faces and little else: a quarter to a whole face's height on each side."""
    faces = find_faces(Picture.of(np.asarray(image)))
    boxes = np.array([(f.x, f.y, f.x + f.width, f.y + f.height) for f in faces] or [(0, 0, *image.size)])
    margins = np.array([random.uniform(0.25, 1) for _ in range(4)]) * (boxes[:, 3] - boxes[:, 1]).max()
    corners = [boxes[:, :2].min(axis=0) - margins[:2], boxes[:, 2:].max(axis=0) + margins[2:]]
    return jpeg(image.crop(np.clip(corners, 0, image.size).ravel().tolist()))


def captioned(image, random):
    """A bar with text at the top or the bottom, beside the picture or over it."""
    bar, on_top, beside = round(0.15 * image.height), random.random() < 0.5, random.random() < 0.5
    paper, ink = random.choice([("white", "black"), ("black", "white")])
    copy = ImageOps.expand(image, (0, bar * on_top, 0, bar * (not on_top)) if beside else 0)
    top, draw = 0 if on_top else copy.height - bar, ImageDraw.Draw(copy)
    draw.rectangle((0, top, copy.width, top + bar), paper)
    font = ImageFont.load_default(0.6 * bar)
    draw.text((copy.width / 2, top + bar / 2), random.choice(_WORDS), ink, font, anchor="mm")
    return jpeg(copy)


def watermarked(image, random):
    """Translucent white text: across the middle, where the face often is, on the diagonal, or in a corner."""
    mask = Image.new("L", image.size)
    x, y, angle, opacity = random.choice([(0.5, 0.5, 0, 0.4), (0.5, 0.5, 30, 0.4), (0.7, 0.9, 0, 0.8)])
    font, place = ImageFont.load_default(0.11 * min(image.size)), (x * image.width, y * image.height)
    ImageDraw.Draw(mask).text(place, random.choice(_WORDS), round(255 * opacity), font, anchor="mm")
    white = Image.new("RGB", image.size, "white")
    return jpeg(Image.composite(white, image, mask.rotate(angle, Image.Resampling.BILINEAR)))


def rotated(image, random):
    angle, fill = random.choice([-4, 4]), random.choice(["white", "black"])
    return jpeg(image.rotate(angle, Image.Resampling.BICUBIC, expand=random.random() < 0.5, fillcolor=fill))


KINDS = [resized, recompressed, mirrored, padded, cropped, captioned, watermarked, rotated, close_up]
