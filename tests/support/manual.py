"""Runs the manual's examples, for the tests that check their outputs and for the script that writes them.

A `console` block has commands after `$ `, each with its output. A `python` or `sql` block is run if a `text` block
follows it, which is its output. A block whose fence names a file, as in ```csv codes.csv, is saved as that file.
"""

import io
import math
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import cv2
import pyarrow as pa
import pytest
from PIL import Image
from typer.testing import CliRunner

from emotionet_jobs import api
from emotionet_jobs.cli import demo
from emotionet_jobs.cli.app import app
from emotionet_jobs.cluster import session
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal.formats import formatted
from emotionet_schemas.errors import UserError
from support import one_process
from support.browser import chromium
from support.launch import ROOT
from support.served import served
from support.videos import photo, write_video

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKTHROUGH = ROOT / "docs/walkthrough.md"
HOME = "/home/you"  # what the pages show for the folder that the examples run under

_FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```\n", re.M | re.S)
_PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
_BEFORE_THE_SHELL = re.compile(r'((?:"[^"]*"|[^"|>])*)(.*)', re.S)
# A crawl's name and a table's rules depend on the folder, and a new model's id and lines of progress on the machine.
_VARYING = re.compile(r"(?<=-)[0-9a-f]{6}\b|-{2,}|^model [0-9a-f]{12}|^Fetched .*|^[\w ]+: [\d,]+ of [\d,]+$", re.M)
_IDLE = "document.querySelector('#viewer').open && document.querySelector('#viewer').ariaBusy == 'false'"
_LOADED = "[...document.images].every(image => image.complete)"


class Block(NamedTuple):
    language: str
    file: str
    code: str
    start: int


class Output(NamedTuple):
    example: str
    shown: str
    start: int  # of `shown`, in the page
    printed: str

    def is_as_shown(self):
        """Whether the words agree. Numbers may differ a little, as the networks' arithmetic does between CPUs."""
        shown, printed = (re.findall(r"[^\s,]+", _VARYING.sub("", text)) for text in (self.shown, self.printed))
        return len(shown) == len(printed) and all(map(_agree, shown, printed))


def _agree(one, other):
    try:
        return one == other or math.isclose(float(one), float(other), rel_tol=0.02, abs_tol=0.05)
    except ValueError:
        return False


def blocks(page):
    return [Block(*found.groups(), found.start(3)) for found in _FENCE.finditer(page.read_text(encoding="utf-8"))]


def commands(code):
    """Return the lines of a shell's block, with continued ones joined."""
    return code.replace("\\\n", " ").splitlines()


def has_outputs(page):
    languages = " ".join(block.language for block in blocks(page))
    return bool(re.search("console|(python|sql) text", languages))


def pictures(page):
    """Return the names of the pictures that a page shows and its examples make."""
    return re.findall(r"\]\(pictures/(.+?)\)", page.read_text(encoding="utf-8"))


def follow(page, home, on_spark=False):
    """Do as a page says, and return its outputs. Every page starts from the walk-through's folder and first lake."""
    setup, study = (next(b for b in blocks(WALKTHROUGH) if b.language == language) for language in ("sh", "csv"))
    subprocess.run(["bash", "-ec", setup.code], cwd=ROOT, env=os.environ | {"HOME": str(home)}, check=True)
    reader = _Reader(home, on_spark)
    with chdir(home / "study"):
        if page != WALKTHROUGH:
            Path(study.file).write_text(study.code, encoding="utf-8")
            reader.type("emotionet run portraits --lake lake")
            _film("clip.mp4")
        return [output._replace(printed=_tidy(output.printed, home)) for output in reader.read(blocks(page))]


def _film(path):
    """Write a second of each shipped portrait, with the two faces in one place."""
    faces = photo("hopper.jpg")[:464, 32:496], photo("collins.jpg")[3:243, 105:345]
    write_video(path, [cv2.resize(face, (256, 256)) for face in faces for _ in range(15)], rate=15)


def _tidy(text, home):
    lines = text.replace(str(home), HOME).rstrip().splitlines()
    width = max((len(line) for line in lines if line.strip("- ")), default=0)  # a table's rule was drawn for `home`
    return "".join(line[:width].rstrip() + "\n" for line in lines)


class _Reader:
    def __init__(self, home, on_spark):
        self._home, self._on_spark, self._names = home, on_spark, {}

    def read(self, page):
        for block, after in zip(page, [*page[1:], None], strict=True):
            if block.file:
                Path(block.file).write_text(block.code, encoding="utf-8")
            elif block.language == "console":
                for found in _PROMPT.finditer(block.code):
                    yield Output(found[1], found[2], block.start + found.start(2), self.type(commands(found[1])[0]))
            elif block.language in ("python", "sql") and after and after.language == "text":
                yield Output(block.code, after.code, after.start, getattr(self, block.language)(block.code))

    def type(self, line):
        if not line.startswith("emotionet "):
            return _shell(line)
        command, rest = _BEFORE_THE_SHELL.fullmatch(line).groups()
        words = shlex.split(command)[1:]
        if words[0] == "serve":
            return self._review()
        with ExitStack() as stack:
            if words[0] in ("run", "crawl") and "--concept" in words:
                assert "--source" not in words, "an example must not reach a real service"
                words += self._stand_in_for_commons(stack)
            if not self._on_spark and words[0] != "sql":
                one_process.install(stack.enter_context(pytest.MonkeyPatch.context()))
            result = CliRunner().invoke(app, words)
        if isinstance(result.exception, UserError):
            return f"{result.output}emotionet: {result.exception}\n"
        if result.exception:
            raise AssertionError(f"{line}\n{result.output}") from result.exception
        return result.stderr + _shell(f"cat {rest}", result.stdout) if rest else result.output

    def python(self, code):
        if "SparkSession" in code:
            session.start("local[2]")
        # The JVM keeps the working directory that it started in.
        code = code.replace('.load("', f'.load("{Path.cwd()}/')
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, self._names)
        return printed.getvalue()

    def sql(self, code):
        with api.connect("lake") as db:
            rows = pa.table(db.sql(code))
        return "".join(formatted(rows.schema, rows.to_batches(), "table"))

    def _stand_in_for_commons(self, stack):
        site, settings = self._home / "site", self._home / "quick.toml"
        shutil.rmtree(site, ignore_errors=True)
        site.mkdir()
        demo.lay_out_photos(site)
        settings.write_text("host_rate = 1000")
        address = stack.enter_context(demo.served_as_commons(site))
        return ["--source", f"commons={address}", "--allow-private-hosts", "--settings", str(settings)]

    def _review(self):
        """Press the keys that the walk-through names, and picture the app on the way."""
        with served(Lake.open("lake")) as address, chromium(self._home / "browser") as tab:
            tab.open(address, 1100)
            tab.value("document.querySelector('#coder').select()")
            tab.press("A")
            _picture(tab, ".cards", "app.jpg")
            _press(tab, "Enter", "a", "e", *re.search(r"type `(.+?)`", WALKTHROUGH.read_text(encoding="utf-8"))[1])
            _picture(tab, "#viewer", "review.jpg")
            _press(tab, "Enter")
        return ""


def _press(tab, *keys):
    for key in keys:
        tab.press(key)
        tab.until(_IDLE)


def _picture(tab, last, name):
    """Save the page down to the end of the element `last`."""
    tab.until(_LOADED)
    (bottom,) = tab.each(last, "getBoundingClientRect().bottom")
    screen = Image.open(io.BytesIO(tab.picture())).convert("RGB")
    screen.crop((0, 0, screen.width, round(bottom) + 16)).save(name, quality=75)


def _shell(line, given=""):
    return subprocess.run(["bash", "-c", line], input=given, stdout=subprocess.PIPE, text=True, check=True).stdout
