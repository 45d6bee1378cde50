"""A state machine that takes a lake through random commands, kills and races, beside a plain model of it."""

import io
import os
import random
import shutil
import tempfile
import zipfile
from collections import Counter
from functools import cache
from pathlib import Path

from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from emotionet_jobs.lake import models
from emotionet_jobs.lake.commits import Lake
from emotionet_udf.photos import Coder, examine
from emotionet_udf.recognition.model import Model
from support.answers import ask
from support.launch import FROZEN
from support.one_process import Command, emotionet
from support.traces import IDS, PHOTOS, stored

FOLDERS = ("anger", "joy")
PATHS = [f"{folder}/{name}.jpg" for folder in FOLDERS for name in "abc"]
NAMES = {image: name for name, image in IDS.items()}
SEEN = Counter()  # what the histories have been through

# Hypothesis' own draws favour simple values and near repeats, with which few commands would ever meet.
# Each draw therefore only stirs the history's dice.
_stirs = st.binary(min_size=8, max_size=8)


def history_settings(count):
    return settings(
        max_examples=count,
        stateful_step_count=6,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@cache
def two_models():
    """The same weights under two ids."""
    file = io.BytesIO((FROZEN / "model.npz").read_bytes())
    first = Model.from_bytes(file.getvalue())
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = b"another"
    return first, Model.from_bytes(file.getvalue())


@cache
def labels(photo, emotions):
    ((row,),) = Coder(two_models()[0], emotions).code([examine(PHOTOS[photo])])
    return row["aus"], row.get("emotion")


def any_command(dice):
    crawl = dice.choice(FOLDERS), dice.randint(1, 3)
    forgets = ("forget", "--url", dice.choice(PATHS)), ("forget", "--image", dice.choice([*PHOTOS]))
    choice = "annotate", dice.randrange(2), dice.random() < 0.5
    return dice.choice([("run", *crawl), ("run", *crawl), ("crawl", *crawl), *forgets, choice])


def family(photo):
    return {photo.upper(), photo.lower()} & set(PHOTOS)


class Histories(RuleBasedStateMachine):
    """Needs `one_process.install`.

    The model says exactly what an undisturbed command does. After a kill or a race it takes from the lake only
    which of the allowed things happened: which files were listed and read, and which choice and targets got in.
    """

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="history-")).resolve()
        self.lake = self.root / "lake"
        self.files = {}  # by path: the version and the photo that are there now
        self.listed = set()  # paths and versions
        self.read = {}  # by path and version, in the order of reading: the photo
        self.barred, self.forgotten = set(), set()  # paths; photos
        self.choice, self.clock = (0, True), 0

    @initialize(stir=_stirs)
    def begin(self, stir):
        dice = self.dice = random.Random(stir)
        for path in PATHS:
            self.overwrite(path, dice.choice([*PHOTOS]))
        for number, model in enumerate(two_models()):
            (self.root / f"{number}.npz").write_bytes(model.to_bytes())
        Lake.open(self.lake, create=True)
        self.command(("annotate", 0, True))
        self.command((dice.choice(["run", "crawl"]), dice.choice(FOLDERS), 3))

    @rule(stir=_stirs)
    def go_on(self, stir):
        dice = self.dice = random.Random(self.dice.randbytes(8) + stir)
        if dice.random() < 0.5:
            self.overwrite(dice.choice(PATHS), dice.choice([*PHOTOS]))
        one, other, write = any_command(dice), any_command(dice), dice.randrange(3, 20)
        action, *arguments = dice.choice(
            [
                *[(self.command, one), (self.kill, one, write), (self.race, one, other, write, None)] * 2,
                (self.race, one, other, write, dice.randrange(6)),
                (self.check, dice.random() < 0.5),
            ]
        )
        note(f"{action.__name__}{arguments} with {self.files}")
        action(*arguments)

    def overwrite(self, path, photo):
        self.clock += 1
        (self.root / path).parent.mkdir(exist_ok=True)
        (self.root / path).write_bytes(PHOTOS[photo])
        os.utime(self.root / path, ns=(self.clock, self.clock))
        self.files[path] = f"{len(PHOTOS[photo])}-{self.clock}", photo

    def command(self, what):
        verb, first, second = what
        error = emotionet(*self.words(what))
        if verb == "forget":
            if second not in self.forgotten:
                held = second in self.held() or any(path == second for path, _ in self.listed)
                assert error is None if held else "matched nothing" in error
            self.forgotten |= self.doomed(what)
            self.barred |= {second} & set(PATHS)
        else:
            assert error is None
        if verb == "annotate":
            self.choice = first, second
        if verb in ("run", "crawl"):
            self.listed |= self.listing(first)
            self.note_read(self.listed)
        SEEN[verb] += 1
        self.assert_erased()
        if verb == "run":
            self.assert_rows()

    def kill(self, what, at):
        command = Command(self.words(what), kill_at=at).begin().finish()
        SEEN["kills"] += command.killed
        self.observe([(what, command)])

    def race(self, one, other, at, later):
        first = Command(self.words(one), pause_at=at, kill_at=None if later is None else at + later).begin()
        SEEN["races"] += first.is_alive()
        second = Command(self.words(other)).begin()
        self.observe([(one, first.finish()), (other, second.finish())])
        SEEN["kills"] += first.killed
        if not first.killed:
            self.assert_erased()

    def check(self, repair):
        error = emotionet("check", "--lake", self.lake, *["--repair"] * repair)
        assert error is None or (not repair and any((self.lake / "_unfinished").iterdir()))
        SEEN["check"] += 1

    def teardown(self):
        try:
            if self.lake.exists():
                assert emotionet("run", "--lake", self.lake) is None
                self.note_read(self.listed)
                assert emotionet("check", "--lake", self.lake) is None
                self.assert_erased()
                self.assert_rows()
                SEEN["histories"] += 1
        finally:
            shutil.rmtree(self.root)

    def words(self, what):
        verb, first, second = what
        if verb == "forget":
            rest = [first, IDS.get(second) or self.root / second]
        elif verb == "annotate":
            rest = ["--model", self.root / f"{first}.npz", "--emotions" if second else "--no-emotions"]
        else:
            rest = [self.root / first, "--batch-size", second]
        return [verb, *rest, "--lake", self.lake]

    def listing(self, folder):
        return {(path, version) for path, (version, _) in self.files.items() if path.startswith(folder)}

    def note_read(self, keys):
        self.read |= {key: self.files[key[0]][1] for key in sorted(keys - set(self.read)) if key[0] not in self.barred}

    def held(self):
        return set(self.read.values()) - self.forgotten

    def doomed(self, what):
        """Return the photos that go with a target."""
        target = what[2]
        named = {target} if target in PHOTOS else {photo for (path, _), photo in self.read.items() if path == target}
        return named | {copy for photo in named & self.held() for copy in family(photo) & self.held()}

    def observe(self, commands):
        assert all(command.error is None or "matched nothing" in command.error for _, command in commands)
        given = {key for what, _ in commands if what[0] in ("run", "crawl") for key in self.listing(what[1])}
        tombstones = {
            NAMES.get(value) or self.path(value) for (value,) in ask(self.lake, "SELECT value FROM tombstones")
        }
        forgets = [what for what, _ in commands if what[0] == "forget" and what[2] in tombstones]
        assert all(command.killed or what in forgets for what, command in commands if what[0] == "forget")
        must = {photo for what in forgets for photo in self.doomed(what)}

        downloads = {(self.path(u), v) for u, v in ask(self.lake, "SELECT url, version FROM downloads")}
        listed = downloads | {(self.path(u), v) for u, v in ask(self.lake, "SELECT url, version FROM sightings")}
        assert listed <= self.listed | given
        for what, command in commands:
            assert what[0] not in ("run", "crawl") or command.killed or self.listing(what[1]) <= downloads
        self.listed |= listed
        self.note_read(downloads)

        may = {photo for what in forgets for photo in self.doomed(what)}
        self.forgotten |= must | (may & tombstones)
        self.barred |= {what[2] for what in forgets} & set(PATHS)
        assert tombstones & set(PHOTOS) <= self.forgotten
        self.read = {
            key: photo for key, photo in self.read.items() if key[0] not in self.barred or photo in self.forgotten
        }

        choices = [(what[1:], command) for what, command in commands if what[0] == "annotate"]
        allowed = [*dict(choices), *[self.choice] * all(command.killed for _, command in choices)]
        (self.choice,) = {choice for choice in allowed if self.model_id(choice) == models.chosen(Lake.open(self.lake))}

    def path(self, url):
        return url.removeprefix(f"{self.root.as_uri()}/")

    def model_id(self, choice):
        return two_models()[choice[0]].id + ("" if choice[1] else "_aus")

    def live(self):
        return {key: photo for key, photo in self.read.items() if photo not in self.forgotten}

    def assert_erased(self):
        assert stored(self.lake) == self.held()
        credited = ask(self.lake, "SELECT url, version FROM sightings WHERE keyword IS NOT NULL")
        unread = {key for key in self.listed - set(self.read) if key[0] not in self.barred}
        assert sorted({(self.path(url), version) for url, version in credited}) == sorted({*self.live(), *unread})

    def assert_rows(self):
        rows = ask(self.lake, "SELECT image_id, keywords, model_id, aus, emotion FROM expressions")
        assert sorted(NAMES[row[0]].upper() for row in rows) == sorted({p.upper() for p in self.held()} - {"R"})
        for image, keywords, model_id, *coded in rows:
            photo = NAMES[image]
            assert photo in self.held()
            assert set(keywords) == {key[0].split("/")[0] for key, p in self.live().items() if p in family(photo)}
            assert (model_id, tuple(coded)) == (self.model_id(self.choice), labels(photo, self.choice[1]))
        latest = {path: photo for (path, _), photo in self.read.items()}
        expected = {
            path: "forgotten" if path in self.barred or latest[path] in self.forgotten else IDS[latest[path]]
            for path, _ in self.listed
        }
        outcomes = ask(self.lake, "SELECT url, coalesce(image_id, status), status FROM outcomes")
        assert {self.path(url): got for url, got, _ in outcomes} == expected
        assert {status for *_, status in outcomes} <= {"annotated", "duplicate", "no_face", "forgotten"}
