import os

import pytest
import xarray as xr

import txstore


@pytest.fixture
def repo(tmp_path):
    """It allows no source: naming a file does that."""
    return txstore.Repository.create(tmp_path / "repo")


@pytest.fixture
def save(archive):
    def save(data, name=None, **options):
        path = archive.folder / (name or f"{len(os.listdir(archive.folder)):03}.nc")
        data.to_netcdf(path, engine="netcdf4", **options)
        return path

    return save


@pytest.fixture
def add(repo):
    def add(paths, **options):
        with repo.transaction(message="Import") as store:
            return txstore.import_files(paths, store, **{"along": "time"} | options)

    return add


@pytest.fixture
def stored(repo, archive):
    return lambda **options: xr.load_dataset(repo.url, engine="txstore", allow_virtual=[archive.folder], **options)
