"""As much of S3 as reading takes, on loopback: HEAD, a ranged GET, and ListObjectsV2."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def read_only_bucket(bucket, files, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path)
            key, status = parts.path.removeprefix(f"/{bucket}").removeprefix("/"), 200
            if not key:
                body = _listing(files, dict(parse_qsl(parts.query)).get("prefix", ""))
            elif key not in files:
                body, status = b"", 404
            elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                body, status = files[key][int(span[1]) : int(span[2]) + 1], 206
            else:
                body = files[key]
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "EC2_METADATA_DISABLED": "true"}
        for name, value in (settings | {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "REGION": "us-east-1"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        try:
            yield
        finally:
            server.shutdown()


def _listing(files, prefix):
    found = [(key, len(data)) for key, data in files.items() if key.startswith(prefix)]
    contents = "".join(f"<Contents><Key>{key}</Key><Size>{size}</Size></Contents>" for key, size in found)
    return f"<ListBucketResult><KeyCount>{len(found)}</KeyCount>{contents}</ListBucketResult>".encode()
