import base64
import struct

import pytest
import zarr
from zarr.codecs import BytesCodec, GzipCodec

from txstore._errors import TxstoreError
from txstore._interop.metadata.placement import plan_append, plan_region


def metadata(**changes):
    options = {"shape": (8, 6), "chunks": (4, 3), "dtype": "f4", "dimension_names": ("time", "x")}
    options["compressors"] = GzipCodec(level=1)
    return zarr.create_array({}, **options | changes).metadata.to_dict()


def test_an_append_starts_after_the_last_chunk_and_grows_the_shape():
    placement = plan_append("air", metadata(), metadata(shape=(5, 6)), "time")
    assert (placement.chunk_offset, placement.metadata["shape"]) == ((2, 0), [13, 6])


def test_a_sharded_array_is_appended_to_in_shards():
    sharded = metadata(chunks=(1, 3), shards=(4, 6))
    assert plan_append("air", sharded, sharded, "time").chunk_offset == (2, 0)


def test_an_append_after_a_partial_chunk_is_refused():
    with pytest.raises(TxstoreError, match="'air'.*partial chunk"):
        plan_append("air", metadata(shape=(6, 6)), metadata(), "time")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"dtype": "i4"}, "data type"),
        ({"chunks": (2, 3)}, "chunk shape"),
        ({"compressors": None}, "codecs"),
        ({"serializer": BytesCodec(endian="big")}, "codecs"),
        ({"fill_value": 7}, "fill value"),
        ({"dimension_names": ("time", "y")}, "dimensions"),
        ({"shape": (8, 9)}, "length 6 along 'x'"),
        ({"attributes": {"scale_factor": 0.1}}, "scale_factor"),
        ({"attributes": {"missing_value": -1}}, "missing_value"),
        ({"attributes": {"units": "K"}}, "units"),
        ({"attributes": {"calendar": "noleap"}}, "calendar"),
    ],
)
def test_data_that_would_be_misread_is_refused(changes, named):
    with pytest.raises(TxstoreError, match=f"'air'.*{named}"):
        plan_append("air", metadata(), metadata(**changes), "time")


def test_differences_that_do_not_change_any_value_are_accepted():
    packed = base64.b64encode(struct.pack("<d", -9.5)).decode()
    stored = metadata(fill_value=float("nan"), attributes={"_FillValue": packed, "calendar": "gregorian"})
    attributes = {"_FillValue": -9.5, "scale_factor": [1.0], "history": "new"}
    new = metadata(fill_value=float("nan"), attributes=attributes, compressors=GzipCodec(level=9))
    assert plan_append("air", stored, new, "time").metadata["attributes"] == stored["attributes"]


def test_a_region_may_end_inside_the_last_chunk():
    placement = plan_region("air", metadata(shape=(10, 6)), metadata(shape=(6, 6)), {"time": slice(4, None)})
    assert placement.chunk_offset == (1, 0)


@pytest.mark.parametrize(
    ("region", "length", "named"),
    [
        (slice(2, 8), 6, "boundary"),
        (slice(0, 6), 6, "boundary"),
        (slice(0, 4), 8, "has 8"),
        (slice(0, 8, 2), 4, "step"),
    ],
)
def test_a_region_that_does_not_fit_is_refused(region, length, named):
    with pytest.raises(TxstoreError, match=f"'air'.*{named}"):
        plan_region("air", metadata(), metadata(shape=(length, 6)), {"time": region})
