"""Zarr v3 metadata in v2, which is what kerchunk's readers expect. The chunks stay as they are."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from txstore._format.documents import canonical
from txstore._model.codecs import Codec, name_and_settings
from txstore._model.consolidated import without_summary
from txstore._model.dtypes import DType, fill_value, is_big_endian, parse_number
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE, Metadata
from txstore._model.v2_codecs import ARRAY_FILTERS, BLOSC_SHUFFLES, BYTE_CODECS
from txstore._model.values import TEXT_KINDS

_KINDS = {"null_terminated_bytes": "S", "raw_bytes": "V", "numpy.datetime64": "M8", "numpy.timedelta64": "m8"}
_OBJECT_TYPES = ("string", "variable_length_bytes", "bytes")


class NoV2FormError(Exception):
    """Metadata that Zarr v2 cannot express. The message says which part."""


def v2_documents(node: Metadata, *, has_every_chunk: bool) -> dict[str, Any]:
    """Return a node's v2 documents by name. Its chunk keys are to be spelled with dots."""
    if node.kind == "group":
        return {".zgroup": {"zarr_format": 2}, ".zattrs": node.attributes}
    if node.chunk_shape is None or node.document.get("storage_transformers"):
        raise NoV2FormError("its chunk grid is not regular")
    if node.zarr_format == 2:
        return {".zarray": without_summary(node.document) | {"dimension_separator": "."}, ".zattrs": node.attributes}
    document, attributes = node.document, dict(node.attributes)
    dtype, order, chain = _chain(node.codecs, _dtype(document["data_type"]), len(node.chunk_shape))
    names = document.get("dimension_names") or []
    if len(names) == len(node.chunk_shape) and None not in names:
        attributes[DIMENSIONS_ATTRIBUTE] = names
    compressor = chain.pop() if chain and chain[-1]["id"] in BYTE_CODECS else None
    array = {
        "zarr_format": 2,
        "shape": document["shape"],
        "chunks": list(node.chunk_shape),
        "dtype": dtype.descr if dtype.names else dtype.str,
        "fill_value": _fill(document["fill_value"], dtype, attributes, has_every_chunk),
        "order": order,
        "filters": chain or None,
        "compressor": compressor,
        "dimension_separator": ".",
    }
    return {".zarray": array, ".zattrs": attributes}


def _dtype(data_type: Any) -> DType:
    name, settings = name_and_settings(data_type)
    if name in _OBJECT_TYPES:
        return np.dtype(object)
    if name in ("structured", "struct"):
        pairs = [(item["name"], item["data_type"]) if isinstance(item, dict) else item for item in settings["fields"]]
        return np.dtype([(field, _dtype(field_type)) for field, field_type in pairs])
    if name == "fixed_length_utf32":
        return np.dtype(f"U{settings['length_bytes'] // 4}")
    if name in _KINDS:
        size = settings.get("length_bytes") or f"[{settings['scale_factor']}{settings['unit']}]"
        return np.dtype(f"{_KINDS[name]}{size}".removesuffix("[1generic]"))
    if name in {np.dtype(code).name for code in "?bBhHiIqQefdFD"}:
        return np.dtype(name)
    raise NoV2FormError(f"Zarr v2 has no data type {name!r}")


def _chain(codecs: list[Codec], dtype: DType, rank: int) -> tuple[DType, str, list[dict[str, Any]]]:
    """Return the data type with its byte order, the memory order, and the filters and compressor."""
    order, filtered = "C", dtype
    chain: list[dict[str, Any]] = []
    for codec in codecs:
        name, settings = codec.name, codec.settings
        if name == "transpose" and list(settings["order"]) == list(range(rank)):
            continue
        if name == "transpose" and list(settings["order"]) == list(reversed(range(rank))) and not chain:
            order = "F" if order == "C" else "C"
        elif name == "bytes":
            stored = filtered.newbyteorder(">" if settings.get("endian") == "big" else "<")
            if chain and is_big_endian(stored) != is_big_endian(filtered):
                raise NoV2FormError("it changes byte order after a filter")
            dtype = dtype if chain else stored
        elif codec.spelled == "blosc":
            shuffle = BLOSC_SHUFFLES.index(settings.get("shuffle", "noshuffle"))
            kept = {field: value for field, value in settings.items() if field != "typesize"}
            chain.append({"id": name, **kept, "shuffle": shuffle})
        elif name == "zstd":  # older readers refuse the checksum setting, and decoding does not need it
            chain.append({"id": name, "level": settings.get("level", 0)})
        elif name == "shuffle":
            chain.append({"id": name, "elementsize": settings.get("elementsize") or filtered.itemsize})
        elif name in ARRAY_FILTERS | BYTE_CODECS | {"vlen-utf8", "vlen-bytes", "pcodec", "zfpy"}:
            defaults = {"dtype": filtered.str} if name in ("delta", "fixedscaleoffset", "quantize") else {}
            defaults |= {"decode_dtype": filtered.str} if name == "astype" else {}
            chain.append({**defaults, **settings, "id": name})
            decoded = np.dtype(chain[-1].get("decode_dtype") or chain[-1].get("dtype") or filtered)
            if is_big_endian(decoded) != is_big_endian(filtered):
                raise NoV2FormError("a filter changes its byte order")
            output = settings.get("astype") or settings.get("encode_dtype") or filtered
            filtered = np.dtype("u1" if name == "packbits" else output)
        else:
            raise NoV2FormError(f"Zarr v2 has nothing like its codec {codec.spelled!r}")
    return dtype, order, chain


def _fill(fill: Any, dtype: DType, attributes: dict[str, Any], has_every_chunk: bool) -> Any:
    """Return the v2 fill value, moving the mask out of `attributes` if need be.

    In v2 one value both fills absent chunks and is masked by xarray. Null does neither: zarr then fills with zeros.
    """
    if dtype.kind in TEXT_KINDS and DIMENSIONS_ATTRIBUTE in attributes:
        return None  # the caller must make up the absent chunks, unless they are empty: see `v2_fills_alike`
    if dtype.kind not in "biufc":
        if isinstance(fill, dict):
            fill = base64.b64encode(np.array(tuple(fill[name] for name in dtype.names or ()), dtype).tobytes()).decode()
        elif dtype.names and is_big_endian(dtype):
            fill = base64.b64encode(np.frombuffer(base64.b64decode(fill), dtype).byteswap().tobytes()).decode()
        return None if fill in (fill_value(None, dtype), "NaT") else fill
    fill, zero = _fill_number(fill, dtype), fill_value(None, dtype)
    if DIMENSIONS_ATTRIBUTE not in attributes:
        return fill
    number = parse_number(attributes.pop("_FillValue", None), dtype)
    mask = None if number is None else fill_value([number.real, number.imag] if dtype.kind == "c" else number, dtype)
    if canonical(fill) == canonical(mask) or (fill == "NaN" and mask is None):
        return fill
    if has_every_chunk:
        return mask
    if canonical(fill) == canonical(zero):
        attributes |= {} if mask is None else {"_FillValue": mask if dtype.kind == "c" else number}
        return None
    if fill == "NaN" and attributes.setdefault("missing_value", number) == number:
        return fill
    return mask  # the caller must make up the absent chunks: see `v2_fills_alike`


def v2_fills_alike(node: Metadata, in_v2: dict[str, Any]) -> bool:
    """Say whether an absent chunk reads the same under an array's `.zarray` as under its own document."""
    dtype = _dtype(node.document["data_type"])
    if dtype.kind in TEXT_KINDS:
        return bool(node.document["fill_value"] == (in_v2["fill_value"] or ""))
    if dtype.kind not in "biufc":
        return True
    own = _fill_number(node.document["fill_value"], dtype)
    return canonical(own) == canonical(fill_value(in_v2["fill_value"], dtype))


def _fill_number(fill: Any, dtype: DType) -> Any:
    if isinstance(fill, str) and fill.startswith("0x"):
        fill = np.frombuffer(bytes.fromhex(fill[2:]), dtype.newbyteorder(">")).item()
    return fill_value(fill, dtype)
