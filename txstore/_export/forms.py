"""The *form* of a node in the views `v2` and `plain`: its metadata there, and what that asks of its chunks.

Nothing is read here. A view changes as little as it can, so chunks are encoded anew only if it lacks their codecs.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from txstore._errors import Message, TxstoreError, Wording
from txstore._format.documents import canonical
from txstore._model.cf import MASKS
from txstore._model.codecs import name_and_settings, named, only_sharding
from txstore._model.consolidated import without_summary
from txstore._model.dtypes import NoV3FormError
from txstore._model.metadata import Metadata
from txstore._model.untrusted import reading
from txstore._model.v2_to_v3 import convert_array
from txstore._model.v3_to_v2 import NoV2FormError, v2_documents, v2_fills_alike

_TEXT_CODECS = {"string": "vlen-utf8", "variable_length_bytes": "vlen-bytes", "bytes": "vlen-bytes"}
_PLAIN_CODECS = {"bytes", "zstd", *_TEXT_CODECS.values()}


class NoFormError(TxstoreError):
    """A view cannot show an array. The server may repeat the message, as it tells only of the array's metadata."""


@dataclass(frozen=True)
class Translation:
    """How an array's chunks differ from those that are stored. Both descriptions are in Zarr v3."""

    stored: Metadata
    shown: Metadata
    to_v3: Callable[[bytes], bytes] | None = None
    """Turns a chunk that is stored in v2 into one that `stored` describes. None if it needs no change."""
    splits_shards: bool = False
    recodes: bool = False
    fills_gaps: bool = False
    """Whether absent chunks must be made up, as the view's fill value is another."""


@dataclass(frozen=True)
class Form:
    """A node's documents in a view, by name. An array also has the translation of its chunks."""

    documents: dict[str, Any]
    translation: Translation | None = None


def form_in(view: str, path: str, node: Metadata) -> Form | None:
    """Return a node's form in a view, or None if it is shown just as it is stored.

    Raises NoFormError if the view cannot show it.
    """
    if view == "stored" or (view == "v2" and node.zarr_format == 2):
        return None
    if node.kind == "group":
        group = Metadata.of_group(3, node.attributes).document
        return Form(v2_documents(node, has_every_chunk=True) if view == "v2" else {"zarr.json": _strict(group)})
    with reading(f"the metadata of {path!r}"):
        try:
            return (_in_v2 if view == "v2" else _in_plain)(_unsharded(node))
        except (NoV2FormError, NoV3FormError) as reason:
            raise NoFormError(
                Message(
                    f"The view {view!r} cannot show the array {path!r}: ",
                    Message(reason).as_clause(),
                    ". Use ",
                    Wording("the view 'stored'", "--view stored"),
                    ".",
                )
            ) from None


def _unsharded(node: Metadata) -> Translation:
    """Describe an array in Zarr v3, with each inner chunk of a shard as a chunk of its own."""
    if node.layout is None or node.chunk_shape is None or node.document.get("storage_transformers"):
        raise NoV3FormError("its chunk grid is not regular, or its chunk keys are of an unknown kind")
    document, to_v3 = convert_array(node, None) if node.zarr_format == 2 else (without_summary(node.document), None)
    shown = document | {"chunk_key_encoding": named("default", separator="/")}
    if sharding := only_sharding(_array(document).codecs):
        inner = sharding.settings
        shown |= {"codecs": inner["codecs"], "chunk_grid": named("regular", chunk_shape=inner["chunk_shape"])}
    return Translation(_array(document), _array(shown), to_v3, splits_shards=sharding is not None)


def _in_plain(array: Translation) -> Form:
    if not {codec.spelled for codec in array.shown.codecs} <= _PLAIN_CODECS:
        array = _recoded(array)
    return Form({"zarr.json": _strict(array.shown.document)}, array)


def _in_v2(array: Translation) -> Form:
    try:
        documents = v2_documents(array.shown, has_every_chunk=True)
    except NoV2FormError:
        array = _recoded(array)
        documents = v2_documents(array.shown, has_every_chunk=True)
    return Form(documents, replace(array, fills_gaps=not v2_fills_alike(array.shown, documents[".zarray"])))


def _recoded(array: Translation) -> Translation:
    """Give the shown array the codecs that every client has: little-endian bytes or text, and then zstd."""
    document = array.shown.document
    text_codec = _TEXT_CODECS.get(name_and_settings(document["data_type"])[0])
    codecs = [named(text_codec) if text_codec else named("bytes", endian="little")]
    codecs.append(named("zstd", level=0, checksum=False))
    return replace(array, shown=_array(document | {"codecs": codecs}), recodes=True)


def _array(document: dict[str, Any]) -> Metadata:
    return Metadata("array", 3, document, document.get("attributes") or {})


def _strict(document: dict[str, Any]) -> Any:
    """Return a document that any parser of JSON accepts, though Python writes NaN and Infinity.

    Those become text. A mask of NaN is left out instead, as NaN reads as missing without it.
    """
    attributes = {
        name: value
        for name, value in (document.get("attributes") or {}).items()
        if not (name in MASKS and isinstance(value, float) and math.isnan(value))
    }
    return json.loads(json.dumps(document | {"attributes": attributes}), parse_constant=str)


def recipe(array: Translation) -> str:
    """Return, as text, all that the bytes of a shown chunk depend on, apart from those of the stored one."""
    fields = ("data_type", "chunk_grid", "codecs", "fill_value")
    return canonical([each.document.get(field) for each in (array.stored, array.shown) for field in fields])
