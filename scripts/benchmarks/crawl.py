"""Times the crawl stage against img2dataset, on 200 loopback hosts under nginx (Debian's nginx-light).

Each time is a whole command, start-up included. Both tools get every core and as many connections.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake

HOSTS = [f"127.0.1.{number}" for number in range(1, 201)]
CORES = len(os.sched_getaffinity(0))
CONNECTIONS_A_CORE = 64
MODES = {"img2dataset": [], "img2dataset-raw": ["--disable_all_reencoding=True"]}
NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; sendfile on; keepalive_requests 100000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        {listen}
        root site;
        location /now/ {{ alias site/; }}
        location ~ ^/late(/.*)$ {{ echo_sleep {latency}; echo_exec /now$1; }}
        location = /robots.txt {{ echo_sleep {latency}; echo "User-agent: *\\nDisallow: /private/"; }}
    }}
}}
"""


@contextmanager
def nginx(scratch: Path, latency: float) -> Iterator[int]:
    with socket.socket() as probe:
        probe.bind((HOSTS[0], 0))
        port = probe.getsockname()[1]
    listen = " ".join(f"listen {host}:{port};" for host in HOSTS)
    (scratch / "nginx.conf").write_text(NGINX.format(listen=listen, latency=latency))
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", scratch, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            while not (scratch / "nginx.pid").exists():
                if server.poll() is not None:
                    sys.exit("nginx did not start")
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def command_of(tool: str, scratch: Path, img2dataset: str) -> list[str]:
    urls, out = f"{scratch}/urls.txt", f"{scratch}/out"
    if tool == "emotionet":
        settings = scratch / "settings.toml"
        settings.write_text(f"connections = {CONNECTIONS_A_CORE}\nhost_connections = 8\nhost_rate = 100000\n")
        program = str(Path(sys.executable).with_name("emotionet"))
        return [program, "crawl", urls, "--lake", out, "--allow-private-hosts", "--settings", str(settings)]
    parallel = [f"--processes_count={CORES}", f"--thread_count={CONNECTIONS_A_CORE}", "--enable_wandb=False"]
    return [img2dataset, f"--url_list={urls}", f"--output_folder={out}", *parallel, *MODES[tool]]


def images_in(out: Path, tool: str) -> int:
    if tool == "emotionet":
        return int(
            duckdb_views.select(Lake.open(out), "SELECT count(*) FROM downloads WHERE status = 'fetched'")[0][0].as_py()
        )
    return sum(json.loads(stats.read_text())["successes"] for stats in out.glob("*_stats.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=PHOTOS, help="a folder whose JPEGs of up to 1 MB are served")
    parser.add_argument("--urls", type=int, default=20_000)
    parser.add_argument("--latency", type=float, default=0, help="seconds before each reply")
    parser.add_argument("--img2dataset", default="img2dataset", help="its command, in an environment of its own")
    parser.add_argument("--tools", nargs="+", default=["emotionet", *MODES], choices=["emotionet", *MODES])
    options = parser.parse_args()
    photos = [path for path in sorted(options.photos.rglob("*.jpg")) if path.stat().st_size <= 1 << 20]
    photos = [path for path in photos if path.read_bytes().startswith(b"\xff\xd8")]
    print(
        f"{len(photos)} photos of {sum(path.stat().st_size for path in photos) / len(photos) / 1000:.0f} kB on average"
    )
    quiet = os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled", "no_proxy": "*"}
    with tempfile.TemporaryDirectory() as folder, nginx(scratch := Path(folder), options.latency) as port:
        (scratch / "site").mkdir()
        for number, photo in enumerate(photos):
            shutil.copyfile(photo, scratch / f"site/{number}.jpg")
        pace = "late" if options.latency else "now"
        urls = (
            f"http://{HOSTS[n % len(HOSTS)]}:{port}/{pace}/{n % len(photos)}.jpg?n={n}\n" for n in range(options.urls)
        )
        (scratch / "urls.txt").write_text("".join(urls))
        for tool in options.tools:
            os.sync()  # so that no tool waits on another's writes
            started = time.monotonic()
            subprocess.run(command_of(tool, scratch, options.img2dataset), env=quiet, check=True, capture_output=True)
            seconds, images = time.monotonic() - started, images_in(scratch / "out", tool)
            print(f"{tool:16} {seconds:6.1f} s  {images:,} images  {images / seconds:6.0f} a second", flush=True)
            shutil.rmtree(scratch / "out")


if __name__ == "__main__":
    main()
