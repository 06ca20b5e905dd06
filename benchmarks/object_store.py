"""An S3 server on this machine that counts its traffic."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


@dataclass
class Traffic:
    requests: int = 0
    downloaded: int = 0  # in bytes


@contextmanager
def counting_s3(bucket: str) -> Iterator[Traffic]:
    """Serve one empty bucket, and point this process and its children at it."""
    store = DomainDispatcherApplication(create_backend_app)
    traffic = Traffic()
    lock = threading.Lock()

    def counted(environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
        body = list(store(environ, start_response))
        with lock:
            traffic.requests += 1
            traffic.downloaded += sum(map(len, body))
        return body

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with mock.patch.dict(os.environ, settings):
            boto3.client("s3").create_bucket(Bucket=bucket)
            yield traffic
    finally:
        server.shutdown()
