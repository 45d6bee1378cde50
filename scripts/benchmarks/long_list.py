"""Measures what a long list of URLs costs the driver: its CPU time for each further URL, and its memory (Linux only).

The list is sorted by host. The hosts are on loopback and their robots.txt forbids everything, so each URL goes through
the queue, a download task, the journal and a commit, and no time goes into HTTP.

usage: python scripts/benchmarks/long_list.py [URLS...]
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from emotionet_jobs.lake.commits import Lake
from support.launch import EMOTIONET, ENVIRONMENT
from support.loopback import Site, reply

HOSTS = 8
BATCH_SIZE = 100_000  # as on a cluster


def crawl(sites: list[Site], count: int, scratch: Path) -> tuple[float, int, Lake]:
    """Return the driver's CPU seconds, its peak of memory in MB, and the lake."""
    with (scratch / "urls.txt").open("w") as file:
        file.writelines(
            f"{sites[n * HOSTS // count].url}/photos/{n * 2654435761 % 2**40:x}.jpg\n" for n in range(count)
        )
    command = [EMOTIONET, "crawl", scratch / "urls.txt", "--lake", scratch / "lake", "--allow-private-hosts"]
    run = subprocess.Popen([*command, "--batch-size", str(BATCH_SIZE)], env=ENVIRONMENT, stderr=subprocess.PIPE)
    ticks = megabytes = 0
    while run.poll() is None:
        with suppress(OSError, IndexError):
            ticks = sum(map(int, Path(f"/proc/{run.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
            megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())[0]) >> 10
        time.sleep(0.1)
    said, lake = run.communicate()[1].decode(), Lake.open(scratch / "lake")
    if sum(map(lake.row_count, lake.files("downloads"))) != count or "disallowed by robots.txt" not in said:
        raise SystemExit(said)
    return ticks / os.sysconf("SC_CLK_TCK"), megabytes, lake


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", type=int, nargs="*", default=[200_000, 2_000_000], help="the lengths of the lists")
    sites = [Site(f"127.0.0.{number + 1}") for number in range(HOSTS)]
    for site in sites:
        site.routes["/robots.txt"] = reply(b"User-agent: *\nDisallow: /")
    before = None
    for count in sorted(parser.parse_args().urls):
        with tempfile.TemporaryDirectory() as scratch:
            seconds, megabytes, lake = crawl(sites, count, Path(scratch))
            commits = f"{lake.count('sightings')} commits of sightings and {lake.count('downloads')} of downloads"
        further = f", {1e6 * (seconds - before[1]) / (count - before[0]):.1f} µs a further URL" if before else ""
        print(f"{count:,} URLs: {commits}; the driver took {seconds:.1f} CPU-s and {megabytes} MB{further}", flush=True)
        before = count, seconds


if __name__ == "__main__":
    main()
