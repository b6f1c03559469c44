"""Keeps every cloud client on loopback, even one that is given no options.

A client without keys asks the cloud's metadata address for some, and one without an endpoint calls the real service.
"""

import os
from contextlib import contextmanager
from unittest import mock

from tests.support import servers
from tests.support.gcs import service_account_key
from tests.support.loopback import LoopbackServer

KEY_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
)
_CLOUD_PREFIXES = ("AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "GCE_", "IDENTITY_", "MSI_", "SERVICE_ACCOUNT")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class DeadEnd(LoopbackServer):
    """Stands in for every cloud and metadata service. It refuses all requests, and lists them in `paths`."""

    def __init__(self):
        super().__init__()
        self.paths = []

    def answer(self, request):
        request.read_body()
        self.paths.append(request.path)
        request.reply(403)


@contextmanager
def no_cloud():
    """Replaces the cloud settings in the environment, which child processes inherit. Yields the `DeadEnd`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_CLOUD_PREFIXES) and name.upper() not in _PROXY_VARIABLES
    }
    with DeadEnd() as dead_end, mock.patch.dict(os.environ, kept | _settings(dead_end), clear=True):
        yield dead_end


def _settings(dead_end):
    return {
        "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
        "AWS_REGION": servers.REGION,
        "AWS_ENDPOINT_URL": dead_end.url,
        "AWS_METADATA_ENDPOINT": dead_end.url,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": dead_end.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AZURE_STORAGE_ACCOUNT_NAME": servers.AZURE_ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": servers.AZURE_KEY,
        "AZURE_STORAGE_ENDPOINT": dead_end.url,
        "AZURE_MSI_ENDPOINT": dead_end.url,
        "GOOGLE_SERVICE_ACCOUNT_KEY": service_account_key(dead_end.url),
        "GCE_METADATA_HOST": dead_end.address,
        "GCE_METADATA_ROOT": dead_end.address,
        "GCE_METADATA_IP": dead_end.address,
    }
