"""Real object stores as child processes on loopback, with dummy keys. Each is a context manager."""

import base64
import hmac
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import formatdate

from tests.support.locations import BUCKET, Location, unique_name
from tests.support.loopback import HOST

MINIO_VARIABLE = "TXSTORE_TEST_MINIO"
AZURITE_VARIABLE = "TXSTORE_TEST_AZURITE"

REGION = "us-east-1"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
AZURE_ACCOUNT = "dummyaccount"
AZURE_KEY = base64.b64encode(SECRET_KEY.encode()).decode()

_START_SECONDS = 90


@dataclass(frozen=True)
class S3Server:
    name: str
    url: str

    def location(self, endpoint=None):
        """A new, empty prefix. `endpoint` is the URL of a proxy in front of this server."""
        options = {
            "endpoint": endpoint or self.url,
            "region": REGION,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "client_options": {"allow_http": True},
        }
        return Location("s3", f"s3://{BUCKET}/{unique_name()}", options)

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
        )

    def make_public(self, location):
        """Lets anyone read, but not list, one location, in place of whichever was public before."""
        objects = f"arn:aws:s3:::{location.url.removeprefix('s3://')}/*"
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": objects}
        policy = {"Version": "2012-10-17", "Statement": [statement]}
        self.client().put_bucket_policy(Bucket=BUCKET, Policy=json.dumps(policy))


@dataclass(frozen=True)
class AzureServer:
    url: str

    def location(self, endpoint=None):
        """A new, empty prefix. `endpoint` is the URL of a proxy in front of this server."""
        options = {
            "endpoint": f"{endpoint or self.url}/{AZURE_ACCOUNT}",
            "account_name": AZURE_ACCOUNT,
            "account_key": AZURE_KEY,
            "client_options": {"allow_http": True},
        }
        return Location("azure", f"az://{BUCKET}/{unique_name()}", options)


@contextmanager
def minio(program, folder):
    port = _free_port()
    command = [program, "server", folder, "--address", f"{HOST}:{port}", "--quiet"]
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        # MinIO sizes this limit by the machine, and answers 503 beyond it.
        "MINIO_API_REQUESTS_MAX": "1000",
    }
    with _running(command, port, settings) as url:
        yield _with_bucket(S3Server("MinIO", url))


@contextmanager
def moto():
    port = _free_port()
    with _running([sys.executable, "-m", "moto.server", "-H", HOST, "-p", port], port, {}) as url:
        yield _with_bucket(S3Server("moto", url))


@contextmanager
def azurite(program):
    port = _free_port()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [program, "--blobHost", HOST, "--blobPort", port, *flags]
    with _running(command, port, {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}) as url:
        _create_container(url)
        yield AzureServer(url)


def _with_bucket(server):
    # boto3 retries the 503 that MinIO answers while it is still starting.
    server.client().create_bucket(Bucket=BUCKET)
    return server


def _create_container(url):
    """obstore cannot create containers, so this signs the one request by hand."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    path = f"/{AZURE_ACCOUNT}/{BUCKET}"
    unused_standard_headers = [""] * 11
    lines = ["PUT", *unused_standard_headers, *map(":".join, headers.items())]
    lines += [f"/{AZURE_ACCOUNT}{path}", "restype:container"]
    signature = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {AZURE_ACCOUNT}:{base64.b64encode(signature).decode()}"
    request = urllib.request.Request(f"{url}{path}?restype=container", method="PUT", headers=headers)
    urllib.request.urlopen(request, timeout=_START_SECONDS).close()


def _free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def _running(command, port, settings):
    command = [str(word) for word in command]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, env=os.environ | settings, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{' '.join(command)} did not start:\n{output.read().decode(errors='replace')}")
                time.sleep(0.05)
            yield f"http://{HOST}:{port}"
        finally:
            process.kill()
            process.wait()
