"""Time `emotionet serve` on a million made-up faces: each filter's first screen, and the saving of reviews.

.venv/bin/python scripts/benchmarks/serve.py [--lake LAKE] [--faces 1000000] [--saves 10000]

The reviews go to a copy of the lake, made of hard links. CPU time and memory are read from Linux's /proc.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import requests

from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import keeping
from support.launch import EMOTIONET
from support.made_up_lake import make_lake

CARDS_IN_VIEW = 18
SCREENS = [
    "/",
    "/?emotion=happy",
    "/?emotion=fear",
    "/?au=4",
    "/?au=1:C",
    "/?concept=anxiety",
    "/?au=6,12:C%2B&yaw=15&size=100",
    "/?state=unreviewed&order=doubt",
    "/?state=drawing",
    "/?start=900000",
    "/images/no_face",
    "/images/duplicate",
    "/audit?question=12&coder=ann",
]


class Client:
    def __init__(self, server: subprocess.Popen[str], address: str) -> None:
        self.process, self.address, self.session = Path(f"/proc/{server.pid}"), address, requests.Session()
        self.session.trust_env = False
        self.session.headers["Origin"] = address

    def ask(self, path: str, fields: dict[str, str] | None = None) -> requests.Response:
        reply = self.session.request("POST" if fields else "GET", self.address + path, data=fields)
        assert reply.ok, reply.text
        return reply

    def cpu(self) -> float:
        return sum(map(int, (self.process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def screen(self, path: str) -> None:
        walls, before = [], self.cpu()
        for _ in range(3):
            start = time.perf_counter()
            for picture in re.findall(r'<img src="([^"]+)"', self.ask(path).text)[:CARDS_IN_VIEW]:
                self.ask(picture)
            walls.append(time.perf_counter() - start)
        print(f"{path[:44]:<46}{statistics.median(walls):6.2f} s{(self.cpu() - before) / 3:7.2f} s of CPU", flush=True)

    def save(self, count: int, model_id: str) -> str:
        """Recode faces one at a time, and return the last."""
        walls, cpus, path = [], [], "/"
        fields = {"coder": "ann", "verdict": "accept", "recoded": "1", "facs": "6B+12C", "seen": model_id}
        while len(walls) < count:
            page = self.ask(path).text
            path = re.findall(r'id="more" href="([^"]+)"', page)[0].replace("&amp;", "&")
            for face_id in re.findall(r'data-face="([^"]+)"', page)[: count - len(walls)]:
                before, start = self.cpu(), time.perf_counter()
                self.ask(f"/faces/{face_id}/reviews", fields)
                walls.append(1000 * (time.perf_counter() - start))
                cpus.append(1000 * (self.cpu() - before))
        median, slow = statistics.median(walls), statistics.quantiles(walls, n=100)[-1]
        print(f"{count:,} saves: median {median:.0f} ms, 99% within {slow:.0f} ms, slowest {max(walls):.0f} ms")
        print(f"CPU a save: mean {statistics.mean(cpus):.0f} ms, most {max(cpus):.0f} ms", flush=True)
        return face_id


def main(lake: Path | None, faces: int, saves: int) -> None:
    with tempfile.TemporaryDirectory(dir=lake and lake.parent) as scratch:
        place = Path(scratch, "lake")
        opened = Lake.open(shutil.copytree(lake, place, copy_function=os.link)) if lake else make_lake(place, faces)
        command = [EMOTIONET, "serve", "--lake", place, "--port", "0"]
        # The lake is brought up to date first, and a job's batch is then under way throughout.
        with runs.writing(opened) as job, runs.step(job):
            keeping.refresh(job)
            start = time.perf_counter()
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
                try:
                    client = Client(server, re.findall(r"http://[\d.:]+", server.stderr.readline())[0])
                    print(f"{'start':<46}{time.perf_counter() - start:6.2f} s{client.cpu():7.2f} s of CPU")
                    for path in SCREENS:
                        client.screen(path)
                    face_id = client.save(saves, opened.latest("models")["model_id"])
                    print(f"files of reviews: {len(opened.files('reviews'))}")
                    for path in [*SCREENS[:8], f"/faces/{face_id}", f"/faces/{face_id}/origin"]:
                        client.screen(path)
                    peak = re.findall(r"VmHWM:\s+(\d+)", (client.process / "status").read_text())[0]
                    print(f"peak memory: {int(peak) >> 10:,} MB")
                finally:
                    server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lake", type=Path, help="a lake from make_lake.py; by default a new one is made")
    parser.add_argument("--faces", type=int, default=1_000_000)
    parser.add_argument("--saves", type=int, default=10_000)
    main(**vars(parser.parse_args()))
