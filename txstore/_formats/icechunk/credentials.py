"""Gives Icechunk the identity that obstore's options name, so that both reach a bucket as the same user.

What Icechunk cannot be told is refused. Left out, it would make Icechunk fall back on the environment's identity.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from txstore._cache import Cache
from txstore._errors import TxstoreError
from txstore._storage.options import is_true

_S3_KEYS = ("access_key_id", "secret_access_key", "session_token")
_NOT_FOR_S3 = ("web_identity", "container_", "role_", "metadata_endpoint", "sse_", "server_side_encryption")
_PROVIDERS_KEPT = 256
_PROVIDER_BYTES = 1 << 20

# Icechunk pickles what renews its keys, and many providers cannot be pickled. So it is given only their number.
_providers: Cache[Callable[[], Any]] = Cache(_PROVIDERS_KEPT * _PROVIDER_BYTES)


class _Renewal(NamedTuple):
    """What Icechunk calls for new keys. It asks one of obstore's credential providers."""

    scheme: str
    number: int

    @classmethod
    def of(cls, scheme: str, provider: Callable[[], Any]) -> _Renewal:
        _providers.put(id(provider), provider, _PROVIDER_BYTES)
        return cls(scheme, id(provider))

    def __call__(self) -> Any:
        import icechunk

        provider = _providers.peek(self.number)
        if provider is None:
            raise TxstoreError("The credential provider is not known in this process. Open the repository again.")
        given = provider()
        expiry = {"expires_after": given.get("expires_at")}
        if self.scheme == "s3":
            keys = given["access_key_id"], given["secret_access_key"], given.get("token")
            return icechunk.S3StaticCredentials(*keys, **expiry)
        if self.scheme == "gs":
            return icechunk.GcsBearerCredential(given["token"], **expiry)
        kinds = icechunk.AzureRefreshableCredential
        if "access_key" in given:
            return kinds.AccessKey(given["access_key"], **expiry)
        if signature := given.get("sas_token"):
            return kinds.SasToken(signature if isinstance(signature, str) else urlencode(signature), **expiry)
        return kinds.BearerToken(given["token"], **expiry)


def identity_in(scheme: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords with which Icechunk takes the identity in some plainly spelled options."""
    if scheme == "s3" and (unusable := [name for name in settings if name.startswith(_NOT_FOR_S3)]):
        raise cannot_pass_on(unusable[0], "Set it in the environment, or copy the repository to a disk first.")
    if is_true(setting(settings, "skip_signature")):
        return {"anonymous": True}
    if provider := settings.get("credential_provider"):
        if inspect.iscoroutinefunction(provider):
            raise cannot_pass_on("credential_provider", "Give a provider that is not async.")
        return {"get_credentials": _Renewal.of(scheme, provider), "from_env": False}
    if scheme == "s3":
        keys = {name: settings.get(name) for name in _S3_KEYS}
    elif scheme == "gs":
        keys = {
            "service_account_file": setting(settings, "service_account", "service_account_path"),
            "service_account_key": setting(settings, "service_account_key"),
            "application_credentials": setting(settings, "application_credentials"),
            "bearer_token": setting(settings, "bearer_token"),
        }
    else:
        keys = {
            "access_key": setting(settings, "account_key", "access_key", "master_key"),
            "sas_token": setting(settings, "sas_key", "sas_token"),
            "bearer_token": settings.get("token") or setting(settings, "storage_token", "bearer_token"),
        }
    return {name: value for name, value in keys.items() if value} or {"from_env": True}


def setting(settings: Mapping[str, Any], *names: str) -> Any:
    """Return an option under any of its names, each of which may follow a prefix such as `azure_storage_`."""
    return next((value for name, value in settings.items() if name.endswith(names)), None)


def cannot_pass_on(option: str, way_out: str) -> TxstoreError:
    return TxstoreError(f"Icechunk cannot be given the storage option {option} for this service. {way_out}")
