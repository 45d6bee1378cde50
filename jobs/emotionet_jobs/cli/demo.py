"""The demo: every stage, offline, on the shipped photos."""

import json
import shlex
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from PIL import Image

from emotionet_jobs.terminal.progress import say

PHOTOS = Path(__file__).parents[1] / "photos"
_AUTHORS = {"collins": "NASA", "hopper": "United States Navy", "rocket": "SpaceX"}
_QUESTION = "SELECT author, licence, keywords, aus, emotion FROM expressions ORDER BY author"


def run_demo(emotionet: Callable[[Sequence[str]], object], lake: str | None, master: str | None) -> None:
    """Crawl the photos from a server on this machine, with the commands that a user would type."""
    with tempfile.TemporaryDirectory(prefix="emotionet-demo-") as scratch:
        site, settings = Path(scratch, "site"), Path(scratch, "settings.toml")
        site.mkdir()
        lay_out_photos(site)
        settings.write_text("host_rate = 1000  # the server is our own\n")
        where = ["--lake", lake or f"{scratch}/lake"]
        concepts = [word for folder in sorted(site.iterdir()) for word in ("--concept", folder.name)]
        with served_as_commons(site) as address:
            say(f"{address} stands in for Wikimedia Commons, with the shipped photos, two copies and a broken file.")
            source = ["--source", f"commons={address}", "--allow-private-hosts", "--settings", str(settings)]
            _command(emotionet, "run", *concepts, *source, *where, *(["--master", master] if master else []))
        _command(emotionet, "sql", _QUESTION, *where)


def _command(emotionet: Callable[[Sequence[str]], object], *words: str) -> None:
    say(f"\n$ emotionet {shlex.join(words)}")
    emotionet(words)


class _Commons(SimpleHTTPRequestHandler):
    """Serves files, and answers a search with those in the folder of that name."""

    def do_GET(self) -> None:
        search = parse_qs(urlsplit(self.path).query).get("gsrsearch")
        if not search:
            super().do_GET()
            return
        files = [path for path in sorted(Path(self.directory).glob("*/*")) if path.parent.name == search[0].split()[0]]
        pages = [{"pageid": rank, "index": rank, "imageinfo": [self._about(path)]} for rank, path in enumerate(files)]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"batchcomplete": True, "query": {"pages": pages}}).encode())

    def _about(self, path: Path) -> dict[str, Any]:
        credit = {"LicenseShortName": "Public domain", "Artist": _AUTHORS.get(path.stem.partition("_")[0])}
        url = f"http://{self.headers['Host']}/{path.parent.name}/{path.name}"
        return {"url": url, "extmetadata": {name: {"value": value} for name, value in credit.items()}}

    def log_message(self, format: str, *args: Any) -> None:
        """The run reports what happened."""


@contextmanager
def served_as_commons(folder: Path) -> Iterator[str]:
    """Yield the address of a server on this machine that stands in for Wikimedia Commons."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Commons, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def lay_out_photos(root: Path) -> None:
    """Put the shipped photos in keyword folders, with an exact copy, a smaller copy and a broken file."""
    for name in ("happiness/collins.jpg", "pride/hopper.jpg", "excitement/rocket.jpg", "joy/collins.jpg"):
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(PHOTOS / Path(name).name, root / name)
    with Image.open(PHOTOS / "hopper.jpg") as hopper:
        hopper.resize((341, 400)).save(root / "pride/hopper_small.jpg", quality=70)
    (root / "joy/broken.jpg").write_bytes((PHOTOS / "collins.jpg").read_bytes()[:9000])
