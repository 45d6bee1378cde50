"""moto's mock of S3 on loopback, for this process and those that it starts."""

import logging
import os
import threading
from contextlib import contextmanager
from unittest import mock

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from emotionet_jobs.lake import storage
from support.launch import ENVIRONMENT

KEYS = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test-secret"}


@contextmanager
def pointed_at(endpoint):
    """Send all that is for S3 to this address, and yield a client."""
    settings = KEYS | {"DEFAULT_REGION": "us-east-1", "ENDPOINT_URL": endpoint, "EC2_METADATA_DISABLED": "true"}
    settings = {f"AWS_{name}": value for name, value in settings.items()}
    with mock.patch.dict(os.environ, settings), mock.patch.dict(ENVIRONMENT, settings):
        storage._s3_client.cache_clear()
        storage.storage_at.cache_clear()
        yield boto3.Session().client("s3")


@contextmanager
def mock_s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, turn = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def in_turn(*request):
        with turn:  # moto tests If-None-Match and then writes, where S3 does both at once
            return moto(*request)

    server = make_server("127.0.0.1", 0, in_turn, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with pointed_at(f"http://127.0.0.1:{server.server_port}") as client:
            yield client
    finally:
        server.shutdown()
