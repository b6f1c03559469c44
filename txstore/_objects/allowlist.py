"""Decides which sources the user has allowed to be read, and how to reach them.

A repository is untrusted input: its references could name any file or server that the reader can reach. So a source is
read only if it is below a prefix that the user has allowed, and is reached with the options given for that prefix.

A URL can seem to be below a prefix and lead elsewhere, through `..`, a symbolic link or percent-encoding. A *reading*
is what it names once those are resolved in one possible way, and every reading must be below the prefix.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from txstore._cache import Cache
from txstore._errors import Message, TxstoreError, VirtualAccessError, VirtualSourceError, Wording
from txstore._storage.base import Storage
from txstore._storage.gate import Gate
from txstore._storage.local import WholeDisk, file_path, file_url, network_share, real_path
from txstore._storage.locations import cloud_storage, normalize_url, open_storage
from txstore._storage.options import for_workers
from txstore._storage.urls import Url, parse_url

AllowVirtual = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | Mapping[Any, Any] | None

_CLIENTS_KEPT = 256
_CLIENT_BYTES = 1 << 20
_SIGNED_URL_BYTES = 64 << 20
_PLAIN_HTTP_PATH = re.compile(r"[\w.~-]+(?:/[\w.~-]+)*", re.ASCII)


class _Allowed(NamedTuple):
    """An allowed prefix, and how to reach what is below it."""

    prefix: str
    access: Any
    """obstore options or an obstore store.

    With None, a source in the repository's bucket gets the repository's options.
    """


def below(url: str, prefix: str) -> str | None:
    """Return the rest of a URL after a prefix, matched on whole path segments, or None if it is not below the prefix.

    The rest is empty if the URL is the prefix itself.
    """
    if prefix.endswith("://"):
        return url.removeprefix(prefix) if url.startswith(prefix) else None
    stem = prefix.removesuffix("/")
    return url[len(stem) + 1 :] if url == stem or url.startswith(f"{stem}/") else None


class AllowList:
    """The prefixes that a user has allowed, and the clients that reach them. The longest prefix that fits is used."""

    def __init__(self, allowed: AllowVirtual, home: tuple[str, Mapping[str, Any] | None] = ("", None)) -> None:
        """Allow some prefixes. `home` is the repository's URL and options, which also serve for its bucket."""
        if isinstance(allowed, str | os.PathLike):
            allowed = [allowed]
        pairs = allowed.items() if isinstance(allowed, Mapping) else ((prefix, None) for prefix in allowed or ())
        rules = (_Allowed(normalize_url(prefix), access) for prefix, access in pairs)
        self._rules = sorted(rules, key=lambda rule: -len(rule.prefix))
        self._schemes = {Url(rule.prefix).scheme for rule in self._rules}
        self.home = home
        self._named: dict[str, tuple[frozenset[str], _Allowed]] = {}
        self.gate = Gate()
        self._disk = WholeDisk()
        self._prefix_readings: dict[str, list[str]] = {}
        self._clients: Cache[Storage] = Cache(_CLIENTS_KEPT * _CLIENT_BYTES)
        self._signed: Cache[str] = Cache(_SIGNED_URL_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        url, options = self.home
        # Options of None are kept, as they stand for those of the repository.
        in_home = (rule for rule in self._rules if rule.access is None and Url(rule.prefix).origin == Url(url).origin)
        rules = {prefix: for_workers(prefix, access) for prefix, access in self._rules} | dict(in_home)
        return AllowList, (rules, (url, for_workers(url, options)))

    def take_signature(self, url: str) -> str:
        """Return a URL without its signature, as it may be stored, and keep the signature for this process's reads.

        A secret that is part of no known signature might be what names the file. So it is refused, unless the allowed
        prefix has that very one.
        """
        if "?" not in url:
            return url
        unsigned, signature = Url(url).split_signature()
        if not signature:
            return unsigned
        found = self._match(parse_url(unsigned))
        of_prefix = Url(found[0].prefix).split_signature()[1] if found else ""
        if doubtful := [part for part in Url(url).doubtful_secrets() if part not in of_prefix.split("&")]:
            raise TxstoreError(
                f"The URL of the source {Url(url).without_secrets} has {doubtful[0].partition('=')[0]!r} in its query, "
                "which looks like a secret, and every reader could see it. Leave it out, and put it as a query at the "
                "end of the prefix that you allow."
            )
        self._signed.put(unsigned, url, 2 * len(url))
        if not of_prefix:
            warnings.warn(
                f"The signatures in URLs on {Url(url).host.rpartition('@')[2]} are not stored. Readers must put "
                "a signature of their own, as a query, at the end of the prefix that they allow.",
                stacklevel=2,
            )
        return unsigned

    def add(self, prefixes: Iterable[str]) -> None:
        """Allow more prefixes, with no options.

        One that is allowed already is skipped, so that it keeps its options.
        """
        rules = [_Allowed(normalize_url(prefix), None) for prefix in prefixes if not self.allows(normalize_url(prefix))]
        self._rules = sorted([*self._rules, *rules], key=lambda rule: -len(rule.prefix))
        self._schemes |= {Url(rule.prefix).scheme for rule in rules}

    def joined_with(self, others: Iterable[AllowList]) -> AllowList:
        """Return a list that also allows what some others do, each with the options that it has there."""
        more = {rule.prefix: other.options_for(rule.prefix) for other in others for rule in other._rules}
        more = {prefix: options for prefix, options in more.items() if not self.allows(prefix)}
        return AllowList(more | dict(self._rules), self.home) if more else self

    @contextlib.contextmanager
    def allowing(self, urls: Iterable[str], options: Mapping[str, Any] | None) -> Iterator[None]:
        """Allow some files that the user has named, for the length of a block and in this process only."""
        rule = _Allowed(os.urandom(8).hex(), options or None)  # the prefix only tells its clients from others
        self._named[rule.prefix] = frozenset(urls), rule
        try:
            yield
        finally:
            del self._named[rule.prefix]

    def options_for(self, url: str) -> Mapping[str, Any] | None:
        """Return the storage options for a URL: its prefix's, or else the repository's if it is in that bucket."""
        found, (home_url, home_options) = self._match(parse_url(url)), self.home
        if found and isinstance(found[0].access, Mapping):
            return found[0].access
        return home_options if Url(url).origin == Url(home_url).origin else None

    def allows(self, url: str) -> bool:
        return self._match(parse_url(url)) is not None

    def allows_any_remote(self, urls: Iterable[str]) -> bool:
        """Say whether any of some URLs is both allowed and not on local disk."""
        has_remote_rules = bool(self._schemes - {"file"} or self._named)  # or a million local URLs need no look
        return has_remote_rules and any(not parse_url(url).is_local and self.allows(url) for url in urls)

    def locate(self, location: str) -> tuple[Storage, str]:
        """Return the storage that holds a source, and its name there. Raise VirtualAccessError if it is not allowed."""
        url = parse_url(location)
        found = self._match(url)
        if found is None:
            readings = _readings(url) if self._may_resolve(url) else [location]
            folder = readings[0].rpartition("/")[0] + "/"
            raise VirtualAccessError(
                Message(
                    f"A chunk is in {location}, which is outside the allowed prefixes. If you trust this repository, ",
                    Wording(f"open it with allow_virtual=[{folder!r}], or on the command line ", ""),
                    f"pass --allow {folder} or a folder above it.",
                )
            )
        rule, resolved = found
        if rule.access is not None and not isinstance(rule.access, Mapping):
            storage = self._client(rule, "")
            name = below(resolved, storage.url) if storage.url != "memory://" else None
            name = name or below(resolved, self._prefix_readings[rule.prefix][0]) or ""
            return storage, unquote(name) if url.is_web else name
        is_direct = resolved == location
        if url.is_local:
            return self._disk, self._disk.name_of(resolved)
        name = url.path[1:]
        if url.is_web:
            signed = Url(self._signed.peek(location) or _signed_as(url, rule.prefix))
            if not (is_direct and _PLAIN_HTTP_PATH.fullmatch(name)):
                return self._client(rule, signed.text), ""  # as a name, obstore would encode it again
            return self._client(rule, url.origin + (signed.query and f"/{signed.query}")), name
        if "" in name.split("/"):
            raise VirtualSourceError(f"Cannot read {location}: an object's name may not have an empty part.")
        return self._client(rule, url.origin), name if is_direct else Url(resolved).path[1:]

    def _match(self, url: Url) -> tuple[_Allowed, str] | None:
        """Return the rule that allows a URL, and the URL's first reading. Return None if it is not allowed.

        A file that was named with options of its own is reached with those, even if a prefix allows it too.
        """
        named = next((rule for urls, rule in list(self._named.values()) if url.text in urls), None)
        by_prefix = None if named and named.access else self._match_prefix(url)
        return by_prefix or (named and (named, _readings(url)[0]))

    def _match_prefix(self, url: Url) -> tuple[_Allowed, str] | None:
        """Find the longest prefix that a URL is below however it is read.

        Return its rule and the URL's first reading.
        """
        if url.scheme not in self._schemes or not self._may_resolve(url):
            return None
        readings = _readings(url)
        for afresh in (False, True):  # a local prefix may have become a link since it was last resolved
            for rule in self._rules:
                if afresh or rule.prefix not in self._prefix_readings:
                    self._prefix_readings[rule.prefix] = _readings(parse_url(rule.prefix))
                if None not in map(below, readings, self._prefix_readings[rule.prefix]):
                    return rule, readings[0]
        return None

    def _may_resolve(self, url: Url) -> bool:
        """Say whether it is safe to resolve a URL. On a Windows share it is only if an allowed prefix is there too.

        Resolving a path on a share logs in to its server, so a repository may not choose the share.
        """
        if "\0" in url.text:
            return False
        share = network_share(url.text) if url.is_local else None
        if share is None:
            return True
        prefixes = (parse_url(rule.prefix) for rule in self._rules)
        local = (prefix for prefix in prefixes if prefix.is_local)
        return any(share == network_share(each) for prefix in local for each in (prefix.text, *_readings(prefix)))

    def _client(self, rule: _Allowed, root: str) -> Storage:
        """Return the storage at `root` under a rule, connecting if need be.

        An empty root means the rule's own store.
        """

        def connect() -> tuple[Storage, int]:
            home_url, home_options = self.home
            url = Url(root)
            options = home_options if rule.access is None and url.origin == Url(home_url).origin else rule.access
            if not root:
                storage = open_storage(rule.access)
            else:
                storage = cloud_storage(root, options) if url.is_web else open_storage(root, options)
            storage.gate = self.gate
            return storage.as_sent(), _CLIENT_BYTES  # a reference counts the bytes that are sent

        return self._clients.peek((rule.prefix, root)) or self._clients.get((rule.prefix, root), connect)


def _signed_as(url: Url, prefix: str) -> str:
    """Return a URL with the signature of the prefix that allows it, or as it is if the prefix has none."""
    signature = Url(prefix).split_signature()[1] if "?" in prefix else ""
    if not signature:
        return url.text
    unsigned, _ = url.split_signature()
    return unsigned + ("&" if "?" in unsigned else "?") + signature


def _readings(url: Url) -> list[str]:
    """Return what a URL may name once `..` and links are resolved.

    A web URL has three readings, because its server may decode nothing first, or only the dots, or everything.
    """
    if url.is_local:
        try:
            real = real_path(file_path(url.text))
        except (OSError, ValueError) as error:
            raise TxstoreError(f"Cannot resolve {url.text!r}: {error}.") from None
        return [url.text if real == url.path and not url.host else file_url(real)]
    if url.text.endswith("://"):
        return [url.text] * 3
    root, paths = url.origin, [url.path]
    if url.is_web:
        path = re.sub(r"[\t\r\n]", "", re.split(r"[?#]", url.path)[0]).replace("\\", "/")
        paths = [path, re.sub("%2e", ".", path, flags=re.IGNORECASE), unquote(path).replace("\\", "/")]
    return [root + posixpath.normpath("/" + path.lstrip("/")) for path in paths]
