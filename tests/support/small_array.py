"""One small array, for tests that import it from an odd place and read it back."""

import zarr

import txstore

VALUES = [1, 2, 3, 4, 0, 0]


def imported(source, allow=None, **arguments):
    repo = txstore.Repository.create("memory://", allow_virtual=allow)
    with repo.transaction("main", message="Import") as store:
        txstore.import_zarr(source, store, group="a", **arguments)
    return repo


def values(repo):
    return zarr.open_array(repo.readonly_session().store, path="a", mode="r")[:].tolist()
