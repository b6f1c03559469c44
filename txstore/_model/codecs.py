"""The one parser of codec chains, for both Zarr formats. It only reads descriptions, and runs no codec."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

SHARDING = "sharding_indexed"
GRIB, LZW, PREDICTOR = "txstore.grib", "txstore.lzw", "txstore.predictor"
GRIBBERISH = "gribberish"
FILE_CODECS = (GRIB, GRIBBERISH, LZW, PREDICTOR)
"""The codecs that are there to read other people's files in place. Few Zarr readers have them."""
_NUMCODECS = "numcodecs."


class Codec(NamedTuple):
    """One step of a chain. `spelled` is its name as the document has it."""

    spelled: str
    settings: Mapping[str, Any]

    @property
    def name(self) -> str:
        """Its name in both formats, which is without the prefix that v3 gives to the codecs of numcodecs."""
        return self.spelled.removeprefix(_NUMCODECS)

    @property
    def inner(self) -> list[Codec]:
        """The chain of the chunks within a shard. It is empty for any other codec, as is `of_index`."""
        return v3_chain(self.settings.get("codecs", [])) if self.name == SHARDING else []

    @property
    def of_index(self) -> list[Codec]:
        return v3_chain(self.settings.get("index_codecs", [])) if self.name == SHARDING else []

    def in_v2(self) -> dict[str, Any]:
        """Describe it as Zarr v2 and numcodecs do."""
        return {"id": self.name, **self.settings}


def v3_chain(described: Any) -> list[Codec]:
    """Parse the `codecs` of a v3 document. Raises ValueError if they are malformed."""
    chain = []
    for item in _listed(described):
        is_valid = isinstance(item, dict) and "name" in item and isinstance(item.get("configuration") or {}, dict)
        if not (is_valid or isinstance(item, str)):
            raise ValueError("a codec has no name, or its configuration is not an object")
        name, settings = name_and_settings(item)
        chain.append(Codec(name, {key: value for key, value in settings.items() if key != "id"}))
    return chain


def v2_chain(document: Mapping[str, Any]) -> list[Codec]:
    """Parse the filters and the compressor of a v2 document as one chain, since writers put compressors in either."""
    chain = []
    for item in [*_listed(document.get("filters") or []), document.get("compressor")]:
        if item is None:
            continue
        if not isinstance(item, Mapping) or not isinstance(item.get("id"), str):
            raise ValueError("a filter or the compressor has no id")
        chain.append(Codec(item["id"], {key: value for key, value in item.items() if key != "id"}))
    return chain


def every_codec(chain: Iterable[Codec]) -> Iterator[Codec]:
    """Go through a chain, and through the chains inside its shards."""
    for codec in chain:
        yield codec
        yield from every_codec([*codec.inner, *codec.of_index])


def only_sharding(chain: list[Codec]) -> Codec | None:
    """Return the sharding codec if it is the whole chain. Only then can inner chunks be read one by one."""
    return chain[0] if [codec.name for codec in chain] == [SHARDING] else None


def named(name: str, /, **configuration: Any) -> dict[str, Any]:
    """Describe a codec, a grid, a data type or a key encoding as Zarr v3 does."""
    return {"name": name, "configuration": configuration}


def name_and_settings(described: Any) -> tuple[str, dict[str, Any]]:
    """Take apart what `named` makes, or a bare name. Whatever is malformed gets a name that matches nothing."""
    if not isinstance(described, dict):
        return str(described), {}
    settings = described.get("configuration")
    return str(described.get("name")), dict(settings) if isinstance(settings, dict) else {}


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError("the codecs are not a list")
    return value
