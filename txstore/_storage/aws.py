"""Finds S3's credentials, region and endpoint as other tools do: in the options, then the environment, then ~/.aws.

obstore alone reads only the environment, and mixes that into the options that it is given. So the choice is made here,
and handed to it in a form that the environment cannot override. ~/.aws is read only if botocore is installed.
"""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from txstore._errors import StorageError
from txstore._storage import web
from txstore._storage.options import is_true

# botocore renews keys 15 minutes before they expire, and obstore asks again 5 minutes before this is up.
_KEYS_TRUSTED_FOR = timedelta(minutes=10)
_ROLE_OPTIONS = ("web_identity_token_file", "container_credentials_relative_uri", "container_credentials_full_uri")
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class FixedKeys(NamedTuple):
    """A credential provider that always gives the same keys. obstore mixes nothing from the environment into those."""

    keys: Mapping[str, Any]

    def __call__(self) -> dict[str, Any]:
        return {**self.keys, "expires_at": None}


class Profile:
    """A credential provider for a profile in ~/.aws, single sign-on and roles included.

    With a name of None, it is for the profile that botocore would choose.
    """

    def __init__(self, name: str | None) -> None:
        import botocore.session

        self._session = botocore.session.Session(profile=name)
        self._settings = self._session.get_scoped_config()

    @property
    def has_keys(self) -> bool:
        return self._session.get_credentials() is not None

    def setting(self, name: str) -> str | None:
        """Return one of the profile's settings, preferring its value for S3 in particular."""
        services = self._session.full_config.get("services", {}).get(self._settings.get("services"), {})
        value: str | None = services.get("s3", {}).get(name) or self._settings.get(name)
        return value

    def __call__(self) -> dict[str, Any]:
        keys = self._session.get_credentials().get_frozen_credentials()
        expires_at = datetime.now(UTC) + _KEYS_TRUSTED_FOR
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": expires_at,
        }


def endpoint_of(options: Mapping[str, Any]) -> str | None:
    """Return the endpoint that plainly spelled options name, or else the environment does. None means AWS itself."""
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    return options.get("endpoint_url_s3") or options.get("endpoint") or next(filter(None, map(os.getenv, names)), None)


def resolved(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for obstore, in which those given beat the environment, and that beats ~/.aws."""
    options = dict(given)
    name, senders = options.pop("profile", None), options.pop("senders_profile", None)
    if "access_key_id" in options or "credential_provider" in options:
        options.setdefault("skip_signature", False)
    keys = {each: options.get(each) for each in ("access_key_id", "secret_access_key")}
    has_foreign_token = "session_token" not in options and (os.getenv("AWS_SESSION_TOKEN") or os.getenv("AWS_TOKEN"))
    if all(keys.values()) and has_foreign_token:
        options.setdefault("credential_provider", FixedKeys(keys))
    options |= _from_profile(options, name, senders)
    if endpoint := endpoint_of(options):
        options["aws_endpoint_url_s3"] = endpoint  # it outranks every other, and has no short name
        options.pop("endpoint_url_s3", None)
    return options


def for_workers(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return options that can be pickled, and that mean the same in a process with another environment."""
    options = dict(given)
    provider = options.get("credential_provider")
    if type(provider).__name__ == "Boto3CredentialProvider":  # it holds a lock, and does not know its profile
        options["credential_provider"] = FixedKeys({**provider(), "expires_at": None})  # type: ignore[misc]
        options = {**provider.config, **options}  # type: ignore[union-attr]
    if (name := os.getenv("AWS_PROFILE")) and not os.getenv("AWS_ACCESS_KEY_ID"):
        options.setdefault("senders_profile", name)
    return options


def region_of(bucket: str, options: Mapping[str, Any], error: Exception) -> str | None:
    """Find a bucket's region after a request went to the wrong one, or return None.

    The error may name it. If not, the bucket is asked, since S3 tells anyone.
    """
    if named := re.search(r"<Region>([\w-]+)</Region>", str(error)):
        return named[1]
    endpoint = (endpoint_of(options) or options.get("aws_endpoint_url_s3") or "https://s3.amazonaws.com").rstrip("/")
    region = web.header_of(f"{endpoint}/{bucket}", "x-amz-bucket-region", options.get("client_options") or {})
    return region if region and re.fullmatch(r"[\w-]+", region) else None


def _says_whose_keys(options: Mapping[str, Any]) -> bool:
    """Say whether the credentials are decided already: by keys, a provider, a role, or anonymous access."""
    is_anonymous = is_true(options.get("skip_signature", os.getenv("AWS_SKIP_SIGNATURE")))
    return is_anonymous or any(name in options for name in ("access_key_id", "credential_provider", *_ROLE_OPTIONS))


def _from_profile(options: Mapping[str, Any], name: str | None, senders: str | None) -> dict[str, Any]:
    """Return the credentials, region and endpoint that a profile gives, where options and environment give none.

    The profile is the one called `name`. Failing that, it is that of the process which sent the options, `senders`, if
    it is known here too, and otherwise the usual one.
    """
    needs_keys = not _says_whose_keys(options) and bool(name or not os.getenv("AWS_ACCESS_KEY_ID"))
    needs_region = not ("region" in options or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION"))
    has_boto = importlib.util.find_spec("botocore") is not None
    has_files = any(os.path.isfile(os.path.expanduser(os.getenv(each, usual))) for each, usual in _FILES.items())
    if name and not has_boto:
        raise StorageError("The storage option profile needs boto3. Run: pip install boto3")
    if not (has_boto and (name or has_files or os.getenv("AWS_PROFILE"))):
        return {}
    if not (needs_keys or needs_region or not endpoint_of(options)):
        return {}
    import botocore.exceptions
    import botocore.session

    try:
        profile = Profile(name or (senders if senders in botocore.session.Session().available_profiles else None))
        found = {
            "credential_provider": needs_keys and profile.has_keys and profile,
            "region": needs_region and profile.setting("region"),
            "endpoint": not endpoint_of(options) and profile.setting("endpoint_url"),
        }
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        if not (name or needs_keys):  # the keys were given, and nobody asked for a profile
            return {}
        raise StorageError(f"Cannot use the AWS profile: {error}. Check AWS_PROFILE and ~/.aws.") from None
    return {option: value for option, value in found.items() if value}
