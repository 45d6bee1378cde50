"""Test pictures made from the shipped photos."""

import io

from PIL import Image

from emotionet_jobs.cli.demo import PHOTOS


def photo(name="collins"):
    with Image.open(PHOTOS / f"{name}.jpg") as image:
        return image.convert("RGB")


def portrait():
    return photo().crop((90, 0, 370, 260))


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
