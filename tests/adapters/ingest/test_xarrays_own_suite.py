"""xarray's tests of its Zarr backend, from its installed package, with `to_store` writing and our engine reading."""

import contextlib
import re

import pytest
import xarray as xr

import txstore

pytestmark = pytest.mark.exhaustive

# Importing xarray's tests turns this option on, which would change every other test in the process.
with xr.set_options(warn_for_unclosed_files=False):
    theirs = pytest.importorskip("xarray.tests.backends.test_zarr", reason="this xarray ships its tests another way")
their_fixtures = pytest.importorskip("xarray.tests.conftest")
default_zarr_format, time_unit = their_fixtures.default_zarr_format, their_fixtures.time_unit
use_dask = their_fixtures.use_dask

OUR_OPTIONS = {"group", "mode", "append_dim", "region", "encoding", "zarr_format", "write_empty_chunks"}
MEANT_TO_DIFFER = {
    "test_roundtrip_None_variable|test_invalid_dataarray_names_raise": "a name must be text, and the error is ours",
    "test_append_with_append_dim_no_overwrite": "an append never changes other coordinates",
    ".*_encoding_with_dask|test_zarr_(safe_chunk|append_chunk_partial|region_chunk_partial).*": (
        "Dask's blocks need not line up with the chunks"
    ),
}


@pytest.fixture(autouse=True)
def through_txstore(request, monkeypatch):
    name, parameters = request.node.originalname, getattr(request.node, "callspec", None)
    for pattern, reason in MEANT_TO_DIFFER.items():
        if re.fullmatch(pattern, name):
            pytest.skip(reason)
    for mark in request.node.iter_markers("skip_if_param"):  # xarray's own hook for this mark is not installed
        conditions = {key: value for key, value in mark.kwargs.items() if key not in ("reason", "condition")}
        if mark.kwargs.get("condition", True) and all(parameters.params.get(k) == v for k, v in conditions.items()):
            pytest.skip(mark.kwargs["reason"])
    to_zarr, open_dataset, raises = xr.Dataset.to_zarr, xr.open_dataset, pytest.raises

    def write(dataset, store=None, **options):
        if not isinstance(store, txstore.Store) or options.get("compute") is False:
            return to_zarr(dataset, store, **options)
        options["zarr_format"] = options.get("zarr_format") or theirs.zarr.config.get("default_zarr_format")
        return txstore.to_store(dataset, store, **{key: options[key] for key in OUR_OPTIONS & options.keys()})

    def read(place, **options):
        return open_dataset(place, **options | ({"engine": "txstore"} if isinstance(place, txstore.Store) else {}))

    @contextlib.contextmanager
    def raises_theirs_or_ours(expected, match=None):
        with raises((txstore.TxstoreError, *(expected if isinstance(expected, tuple) else [expected]))) as caught:
            yield caught
        assert not match or isinstance(caught.value, txstore.TxstoreError) or caught.match(match)

    monkeypatch.setattr(xr.Dataset, "to_zarr", write)
    monkeypatch.setattr(xr, "open_dataset", read)
    monkeypatch.setattr(pytest, "raises", raises_theirs_or_ours)


class InARepository:
    @pytest.fixture(autouse=True)
    def folders(self, tmp_path_factory):
        self.new_folder = lambda: tmp_path_factory.mktemp("repo")

    @contextlib.contextmanager
    def create_zarr_target(self):
        yield txstore.Repository.create(self.new_folder()).writable_session().store


@pytest.fixture
def tmp_store(session):
    return session.store


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
class TestDatasets(InARepository, theirs.ZarrBase):
    pass


class TestRegions(InARepository, theirs.TestZarrRegionAuto):
    pass
