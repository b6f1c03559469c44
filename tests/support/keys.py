"""A session as keys and bytes, with no codec in between."""

import json
import random

import numpy as np
from zarr.core.buffer.cpu import Buffer

GROUP = b'{"zarr_format": 3, "node_type": "group", "attributes": {}}'


def array(shape, chunks=None, **fields):
    """The zarr.json of an array of bytes. Each chunk is one element, unless `chunks` says otherwise."""
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks or [1] * len(shape))}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": [{"name": "bytes"}],
        "attributes": {},
    }
    return json.dumps(document | fields).encode()


def noise(seed, size=600):
    """Bytes that do not compress. At the default size they are too many to be kept inline."""
    return random.Random(str(seed)).randbytes(size)


def put(session, values):
    """Set each key, or delete it if its value is None."""
    for key, value in values.items():
        if value is None:
            session.store.delete_sync(key)
        else:
            session.store.set_sync(key, Buffer.from_bytes(value))
    return session


def get(session, key, byte_range=None):
    value = session.store.get_sync(key, byte_range=byte_range)
    return None if value is None else value.to_bytes()


def contents(session):
    return {key: get(session, key) for key in session.list_keys()}


def commit(repo, values, branch="main", message="Write"):
    return put(repo.writable_session(branch), values).commit(message)


def stored(repo, rev="main"):
    return contents(repo.readonly_session(rev=rev))


def refer(session, path, count, *, start=0, url="s3://archive/file", length=10):
    """Make `count` chunks of a one-dimensional array virtual."""
    numbers = np.arange(start, start + count)
    lengths = np.random.default_rng(start).integers(length, 1000 * length, count)
    session.set_virtual_refs(path, coords=numbers, urls=url, offsets=lengths.cumsum() - lengths, lengths=lengths)
    return session
