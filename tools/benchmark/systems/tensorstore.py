"""TensorStore's zarr3 driver on OCDBT, its transactional key-value store. It is used without zarr or xarray."""

import tensorstore as ts


def _base(location):
    if location.kind == "local":
        return {"driver": "file", "path": f"{location.url}/"}
    bucket, prefix = location.url.removeprefix("s3://").split("/", 1)
    # A spec cannot hold keys. These are the dummy ones of `no_cloud`, and no other provider is tried.
    return {
        "driver": "s3",
        "bucket": bucket,
        "path": f"{prefix}/",
        "endpoint": location.options["endpoint"],
        "aws_region": location.options["region"],
        "aws_credentials": {"type": "environment"},
    }


class TensorStore:
    def __init__(self, location, sources, *, create=False, split=None):
        self._spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": _base(location)}}

    def array(self):
        return ts.open(self._spec, read=True).result()

    def writer(self):
        self._transaction = ts.Transaction()

    def write_array(self, values, metadata):
        """`metadata` is the document that zarr would write, with its chunks and codecs."""
        array = ts.open(self._spec | {"metadata": metadata}, create=True, transaction=self._transaction).result()
        array.write(values).result()

    def commit(self, message):
        self._transaction.commit_sync()


class PlainTensorStore(TensorStore):
    """The same driver on a plain folder, which is its fastest way to read one chunk."""

    def __init__(self, location, sources, *, create=False, split=None):
        self._spec = {"driver": "zarr3", "kvstore": _base(location)}
