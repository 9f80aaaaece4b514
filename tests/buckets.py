"""An S3 server on loopback."""

import logging
import os
from contextlib import contextmanager
from unittest.mock import patch

import pytest


@contextmanager
def bucket(name):
    """Yields the variables that lead to it, having set them in this process."""
    s3fs = pytest.importorskip("s3fs", reason="s3fs is not installed")
    moto = pytest.importorskip("moto.server", reason="moto[server] is not installed")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    others = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    unread = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    try:
        with patch.dict(os.environ, others | unread | variables, clear=True):
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir(name)
            yield variables
    finally:
        server.stop()
