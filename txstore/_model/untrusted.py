"""Reading untrusted input, so that whatever is wrong with it comes out as a TxstoreError that names it."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from txstore._errors import TxstoreError
from txstore._model import limits

BASE64 = b"base64:"
_NOT_IN_NAMES = re.compile("[\0\ud800-\udfff]")
_LFS_POINTER = b"version https://git-lfs"


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Blame the input for a failure in the block. Decoders raise all manner of exceptions, so all are caught."""
    try:
        yield
    except TxstoreError:
        raise
    except Exception as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise TxstoreError(f"Cannot read {what}: {reason[:500].rstrip('.')}.") from error


def parse_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return json.loads(data)  # slower, but takes NaN, Infinity, a byte-order mark and UTF-16


def parse_document(data: bytes, what: str) -> dict[str, Any]:
    """Return the JSON object that a metadata document holds."""
    refuse_lfs_pointer(data, what)
    with reading(f"{what} as JSON"):
        document = parse_json(data)
    if not isinstance(document, dict):
        raise TxstoreError(f"Cannot read {what}: it must hold a JSON object, not {brief(document)}.")
    level: list[Any] = [document]
    for _ in range(limits.JSON_NESTING):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return document
    raise nested_too_deeply(what)


def nested_too_deeply(what: str) -> TxstoreError:
    return TxstoreError(
        f"Cannot read {what}: its JSON is nested deeper than the limit of {limits.JSON_NESTING} levels."
    )


def dump_json(document: Any) -> bytes:
    return json.dumps(document, indent=2).encode()


def inline_bytes(text: bytes) -> bytes:
    """Return the bytes that kerchunk means by a text."""
    return base64.b64decode(b"".join(text[len(BASE64) :].split()), validate=True) if text.startswith(BASE64) else text


def refuse_lfs_pointer(start: bytes, what: str) -> None:
    if start.startswith(_LFS_POINTER):
        raise TxstoreError(f"{what} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")


def require_plain_path(key: str) -> None:
    """Refuse a key that, used as a file's path, could mean some other place."""
    parts = key.replace("\\", "/").split("/")
    if {"", ".", ".."} & set(parts) or _NOT_IN_NAMES.search(key) or os.path.splitdrive(key)[0]:
        raise TxstoreError(f"The key {brief(key)} is not a plain relative path, without empty, '.' or '..' parts.")
    if len(parts) > limits.PATH_DEPTH:
        raise TxstoreError(f"The key {brief(key)} is nested deeper than the limit of {limits.PATH_DEPTH} levels.")


def brief(value: Any) -> str:
    """Write a value from the input briefly enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
