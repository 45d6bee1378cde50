"""Run the manual's examples, and write their outputs into its pages and their pictures into docs/pictures.

Run it when the shipped model, a message or the app changes, and read the text around whatever it rewrites. It takes
the pages to do, by default all, and needs chromium on the PATH.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support import manual


def rewrite(page: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        outputs = manual.follow(page, home)
        for name in manual.pictures(page):
            shutil.copyfile(home / "study" / name, page.parent / "pictures" / name)
    text = page.read_text(encoding="utf-8")
    for output in reversed(outputs):
        if not output.is_as_shown():
            text = text[: output.start] + output.printed + text[output.start + len(output.shown) :]
            print(f"{page.name}: {output.example.splitlines()[0]}")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or filter(manual.has_outputs, manual.PAGES):
        rewrite(page)
