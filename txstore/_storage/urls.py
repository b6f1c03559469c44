"""Takes URLs apart, and finds the secrets in them. Nothing is checked or decoded, so the parts add up to the text.

A *signature* is the parameters in a web URL's query that only grant access, as in a presigned S3 URL. The other
parameters may be what names the file.
"""

from __future__ import annotations

import re
from functools import lru_cache

_USER = re.compile(r"(?<=://)[^/?]*@")
# Each parameter that marks a kind of signature, with all that belong to it.
_SIGNATURES = {
    "x-amz-signature": re.compile(r"x-amz-.*"),
    "x-goog-signature": re.compile(r"x-goog-.*"),
    "signature": re.compile(r"signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|x-amz-security-token"),
    "sig": re.compile(r"sig|s(v|s|rt|p|e|t|pr|ip|r|i|dd|koid|ktid|kt|ke|ks|kv|es|aoid|uoid|cid)"),
    "access_token": re.compile(r"access_token"),
}
# Parameters that mostly grant access, though on some servers they are what names the file.
_SECRET = re.compile(
    r".*(token|secret|passw(or)?d|credentials?|signature|hmac|jwt|ticket).*"
    r"|(.*[-_.]|api|access|auth|app|rl|subscription)?key|(o|x-)?auth([-_].*|z|orization)?|pass|pwd|session([-_]?id)?|sid"
)


class Url:
    """A URL and its parts, never changed once made. Text without a scheme, such as a local path, is all `path`."""

    __slots__ = ("host", "is_local", "is_web", "path", "scheme", "text", "without_scheme")

    def __init__(self, text: str) -> None:
        scheme, separator, rest = text.partition("://")
        host, slash, below = rest.partition("/")
        self.text = text
        self.scheme = scheme if separator else ""
        self.host = host
        """The host or the bucket, with any user and port."""
        self.path = slash + below if separator else text
        """Everything from the slash after the host on, with any query."""
        self.without_scheme = rest if separator else text
        self.is_local = self.scheme == "file"
        self.is_web = self.scheme in ("http", "https")

    @property
    def is_memory(self) -> bool:
        return self.scheme == "memory"

    @property
    def is_bare_scheme(self) -> bool:
        """Whether it is only a scheme, such as `s3://`, which as a prefix stands for every bucket."""
        return not (self.host or self.path)

    @property
    def origin(self) -> str:
        """The scheme, and the bucket or host."""
        return f"{self.scheme}://{self.host}" if self.scheme else ""

    @property
    def without_query(self) -> str:
        """The URL without its query, which may hold a token.

        Only a web URL has one: elsewhere `?` is part of a name.
        """
        return self.text.partition("?")[0] if self.is_web else self.text

    @property
    def query(self) -> str:
        """The query with its question mark, or nothing if there is none."""
        return self.text[len(self.without_query) :]

    def below(self, name: str) -> str:
        """Return the URL of a name in this folder, with the same query."""
        return f"{self.without_query.removesuffix('/')}/{name}{self.query}" if name else self.text

    def split_signature(self) -> tuple[str, str]:
        """Return the URL without the parts of its query that are a signature or look like secrets, and those parts."""
        parts = self.query[1:].split("&")
        grants = [is_signature or is_secret for is_signature, is_secret in _judged(parts)]
        kept = "&".join(part for part, is_grant in zip(parts, grants, strict=True) if not is_grant)
        signature = "&".join(part for part, is_grant in zip(parts, grants, strict=True) if is_grant)
        return (self.without_query + (kept and f"?{kept}"), signature) if signature else (self.text, "")

    def doubtful_secrets(self) -> list[str]:
        """Return the parts of its query that look like secrets, and belong to no kind of signature that we know."""
        parts = self.query[1:].split("&")
        return [part for part, verdict in zip(parts, _judged(parts), strict=True) if verdict == (False, True)]

    @property
    def has_password(self) -> bool:
        """Whether there are credentials before the host.

        On the web a user's name alone counts, as it may be a token. Elsewhere it does not, since in Azure's URLs it is
        the container.
        """
        user = self.host.rpartition("@")[0]
        return bool(user) if self.is_web else ":" in user

    @property
    def without_secrets(self) -> str:
        """A web URL with neither its query nor its user and password. Any other URL is unchanged."""
        return Url(_USER.sub("", self.text)).without_query if self.is_web else self.text


def _judged(parts: list[str]) -> list[tuple[bool, bool]]:
    """Say for each part of a query whether it belongs to a signature, and whether its name is that of a secret."""
    names = [part.partition("=")[0].lower() for part in parts]
    kinds = [pattern for mark, pattern in _SIGNATURES.items() if mark in names]
    return [(any(kind.fullmatch(name) for kind in kinds), bool(_SECRET.fullmatch(name))) for name in names]


parse_url = lru_cache(maxsize=4096)(Url)
"""`Url` with a cache, for code that meets the same few URLs again for every chunk."""
