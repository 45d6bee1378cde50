"""Draw the README's picture from the shipped photos. Run it again when the shipped model changes."""

from pathlib import Path

from emotionet_jobs.cli import main
from emotionet_jobs.cli.demo import PHOTOS

PICTURE = Path(__file__).parents[2] / "docs" / "faces.jpg"

if __name__ == "__main__":
    main("inspect", str(PHOTOS / "collins.jpg"), str(PHOTOS / "hopper.jpg"), "--picture", str(PICTURE))
