"""Made-up files in the layouts of Common Crawl's WAT and of img2dataset's shards."""

import gzip
import io
import json
import tarfile

from support.loopback import PHOTO


def wat(page, links, base=None, metas=None, headers=None):
    head = {"Base": base, "Metas": metas}
    markup = {"Links": links} | ({"Head": head} if base or metas else {})
    payload = {"HTTP-Response-Metadata": {"HTML-Metadata": markup, "Headers": headers or {}}}
    envelope = {"WARC-Header-Metadata": {"WARC-Target-URI": page}, "Payload-Metadata": payload}
    records = [("warcinfo", "software: test"), ("metadata", '{"Envelope": {}}')]
    records.append(("metadata", json.dumps({"Envelope": envelope})))
    head = "WARC/1.0\r\nWARC-Type: {}\r\nWARC-Target-URI: {}\r\nContent-Length: {}\r\n\r\n"
    return b"".join(
        gzip.compress(f"{head.format(kind, page, len(body))}{body}\r\n\r\n".encode()) for kind, body in records
    )


def shard(samples, image=PHOTO):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for key, about in enumerate(samples):
            for suffix, data in {"jpg": image, "json": json.dumps(about).encode()}.items():
                member = tarfile.TarInfo(f"{key:09d}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return out.getvalue()
