"""The Zarr codecs that read chunks where they lie in GRIB and TIFF files.

Zarr finds them by the package's entry points, and loads those whenever it looks for any codec. So this module imports
no private name of Zarr's, and no library until a chunk needs it.
"""

from __future__ import annotations

import asyncio
import importlib.util
import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from zarr.abc.codec import ArrayBytesCodec, BytesBytesCodec
from zarr.registry import register_codec

from txstore._errors import TxstoreError
from txstore._model.codecs import GRIB, GRIBBERISH, LZW, PREDICTOR, name_and_settings, named

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, NDBuffer

    from txstore._model.values import Values
    from txstore._upstream import ArraySpec


@dataclass(frozen=True)
class _Described:
    """A codec whose settings are its fields."""

    codec_name: ClassVar[str]
    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**name_and_settings(data)[1])

    def to_dict(self) -> dict[str, Any]:
        return named(self.codec_name, **asdict(self))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError


@dataclass(frozen=True)
class GribCodec(_Described, ArrayBytesCodec):
    """A chunk is one field of a GRIB message. It can only be decoded."""

    codec_name = GRIB

    def field_values(self, data: bytes) -> Values:
        try:
            from txstore._arrays.grib_values import opening
        except ImportError as error:
            raise TxstoreError(
                'Chunks that refer to GRIB files need eccodes. In a clone of txstore, run: pip install ".[grib]"'
            ) from error
        with opening(data) as field:
            return field.values()

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        values = await asyncio.to_thread(self.field_values, chunk_data.to_bytes())
        values = values.astype(chunk_spec.dtype.to_native_dtype(), copy=False)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values.reshape(chunk_spec.shape))

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        raise TxstoreError(
            f"The codec {self.codec_name} can only decode. Write these values to an array with other codecs: in "
            "xarray, call drop_encoding first."
        )


@dataclass(frozen=True)
class GribberishCodec(GribCodec):
    """Reads the GRIB arrays that earlier releases stored, which name the codec of the package gribberish."""

    codec_name = GRIBBERISH
    var: str | None = None

    def field_values(self, data: bytes) -> Values:
        if self.var in ("latitude", "longitude"):
            raise TxstoreError(f"This {self.var} needs the package gribberish. Run: pip install gribberish")
        return super().field_values(data)


@dataclass(frozen=True)
class _TiffCodec(_Described, BytesBytesCodec):
    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return await self._run(chunk_data, chunk_spec, is_decoding=True)

    async def _encode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return await self._run(chunk_data, chunk_spec, is_decoding=False)

    async def _run(self, chunk: Buffer, spec: ArraySpec, *, is_decoding: bool) -> Buffer:
        from txstore._arrays.tiff_steps import tiff_steps

        chunk_bytes = math.prod(spec.shape) * spec.dtype.to_native_dtype().itemsize
        encode, decode = tiff_steps(self.codec_name, asdict(self), chunk_bytes)
        data = await asyncio.to_thread(decode if is_decoding else encode, chunk.to_bytes())
        return spec.prototype.buffer.from_bytes(data)


@dataclass(frozen=True)
class LzwCodec(_TiffCodec):
    """TIFF's LZW. Its input must be as long as the chunk's values."""

    codec_name = LZW


@dataclass(frozen=True)
class PredictorCodec(_TiffCodec):
    """TIFF's predictor of one `kind`, "horizontal" or "floating_point", for rows of `width` pixels."""

    codec_name = PREDICTOR
    kind: str
    width: int
    samples: int
    item_bytes: int
    endian: str


def register() -> None:
    """Make the codecs known to Zarr, also where the package is not installed and so has no entry points."""
    for codec in (GribCodec, LzwCodec, PredictorCodec):
        register_codec(codec.codec_name, codec)
    if importlib.util.find_spec(GRIBBERISH) is None:  # otherwise the name is taken
        register_codec(GRIBBERISH, GribberishCodec)
