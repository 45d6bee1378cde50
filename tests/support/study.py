"""Works on a lake with no JVM."""

from support import one_process
from support.launch import FROZEN
from support.traces import PHOTOS


class Study:
    """Some folders of small photos and a lake, worked on with no JVM."""

    def __init__(self, root):
        self.root, self.lake = root, root / "lake"

    def put(self, **photos):
        """Save photos of `support.traces`, as in `a_one="C"` for a/one.jpg."""
        for name, photo in photos.items():
            path = self.root / f"{name.replace('_', '/')}.jpg"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(PHOTOS[photo])

    def words(self, *words):
        first_run = words[0] == "run" and not self.lake.exists() and "--model" not in words
        return [*words, "--lake", self.lake, *["--model", FROZEN / "model.npz"] * first_run]

    def error(self, *words):
        return one_process.emotionet(*self.words(*words))

    def do(self, *words):
        assert self.error(*words) is None

    def begin(self, *words, **how):
        return one_process.Command(self.words(*words), **how).begin()
