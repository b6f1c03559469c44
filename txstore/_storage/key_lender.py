"""Lends the keys of a user's credential provider to the courier.

A provider may be any function, even one that cannot be pickled or imported. So the forked process calls it, and passes
on only what it returns.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

from txstore._errors import without_secrets
from txstore._runtime import new_lock
from txstore._storage.aws import FixedKeys
from txstore._storage.base import AccessDeniedError


class KeyLender:
    def __init__(self, access: Any) -> None:
        self._access = access
        self._lent: Any = None
        self._renew_at = -math.inf
        self._lock = new_lock()

    def access(self) -> Any:
        """Return the storage options, with any provider replaced by its keys. Those are renewed at half their life."""
        provider = self._access.get("credential_provider") if isinstance(self._access, Mapping) else None
        if provider is None:
            return self._access
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    keys = dict(provider())
                except Exception as error:
                    raise AccessDeniedError(f"The credential provider failed: {without_secrets(repr(error))}") from None
                expires_at = keys.pop("expires_at", None)
                self._lent = {**getattr(provider, "config", {}), **self._access, "credential_provider": FixedKeys(keys)}
                self._renew_at = math.inf if expires_at is None else (now + expires_at.timestamp()) / 2
            return self._lent
