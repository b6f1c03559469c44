"""A signature in a URL is used, but never stored or shown."""

import warnings

import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.small_array import VALUES, values

SIGNATURES = ["sv=1&sp=r&sig=SECRET", "X-Amz-Expires=9&X-Amz-Signature=SECRET", "Expires=9&Signature=SECRET"]


def require_signature(host, query):
    """As a URL that was signed for GET alone."""
    host.quirk = lambda request: not (request.command == "GET" and request.path.endswith(query)) and request.refuse(403)


def holds_secret(folder):
    return any(b"SECRET" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("query", SIGNATURES)
def test_a_signature_is_used_but_not_stored(host, tmp_path, query):
    require_signature(host, query)
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[host.url])
    with pytest.warns(UserWarning, match="not stored"), repo.transaction("main", message="Import") as store:
        txstore.import_zarr(f"{host.url}/data.zarr/?{query}", store, group="a", virtual=True)
    assert values(repo) == VALUES
    assert [each.url for each in repo.list_sources()] == [f"{host.url}/data.zarr/c/{n}" for n in (0, 1)]
    with pytest.raises(txstore.VirtualSourceError, match="end of their allowed prefix"):
        values(txstore.Repository.open(tmp_path / "repo", allow_virtual=[host.url]))
    assert values(txstore.Repository.open(tmp_path / "repo", allow_virtual=[f"{host.url}/data.zarr?{query}"])) == VALUES


def test_what_names_a_file_stays_in_its_url():
    session = txstore.Repository.create("memory://").writable_session()
    with warnings.catch_warnings(action="ignore"):
        for key, query in {"a": "id=1&sig=SECRET", "b": "id=2&sig=SECRET", "c": "name=3&expires=4"}.items():
            session.set_virtual_ref(key, f"https://example.org/get?{query}", 0, 1)
    session.commit("Refer")
    assert [each.url.partition("?")[2] for each in session.repository.list_sources()] == [
        "id=1",
        "id=2",
        "name=3&expires=4",
    ]


@pytest.mark.parametrize("name", ["token", "Token", "api_key", "apikey", "key", "password", "auth", "X-Auth-Token"])
def test_another_secret_is_refused_unless_the_allowed_prefix_has_it_and_is_never_stored(host, tmp_path, name):
    query = f"{name}=SECRET"
    require_signature(host, query)
    session = txstore.Repository.create(tmp_path / "repo").writable_session()
    for refer in (
        lambda url: session.set_virtual_ref("key", url, 0, 1),
        lambda url: txstore.import_kerchunk({".zgroup": '{"zarr_format": 2}', "key": [url, 0, 1]}, session.store),
    ):
        with pytest.raises(txstore.TxstoreError, match="looks like a secret") as caught:
            refer(f"{host.url}/data.zarr/c/0?{query}")
        assert "SECRET" not in str(caught.value) and not session.has_uncommitted_changes

    repo = txstore.Repository.open(tmp_path / "repo", allow_virtual=[f"{host.url}/data.zarr?{query}"])
    with repo.transaction("main", message="Import") as store:
        txstore.import_zarr(f"{host.url}/data.zarr/?{query}", store, group="a", virtual=True)
    assert values(repo) == VALUES
    assert "SECRET" not in repr(repo.list_sources()) and not holds_secret(tmp_path / "repo")


def test_a_signed_file_is_imported_and_known_again_under_a_new_signature(host, site, tmp_path):
    xr.Dataset({"a": ("time", np.arange(5000.0))}, {"time": np.arange(5000)}).to_netcdf(site / "day.nc")
    txstore.Repository.create(tmp_path / "repo")
    for query, scanned in (("sig=SECRET1", 1), ("sig=SECRET2", 0)):
        require_signature(host, query)
        repo = txstore.Repository.open(tmp_path / "repo")
        with pytest.warns(UserWarning, match="not stored"), repo.transaction("main", message="Import") as store:
            report = txstore.import_files(f"{host.url}/day.nc?{query}", store, along="time")
        assert report.files_scanned == scanned
    assert "SECRET" not in repr(report)
    assert not holds_secret(tmp_path / "repo")


def test_the_signature_of_a_repository_stays_out_of_errors_encodings_and_exports(host, site, tmp_path):
    with txstore.Repository.create(site / "repo").transaction("main", message="Write") as store:
        txstore.to_store(xr.Dataset({"a": ("x", np.random.default_rng(0).random(5000))}), store)
    require_signature(host, "sig=SECRET")
    url = f"{host.url}/repo?sig=SECRET"
    dataset = xr.open_dataset(url, engine="txstore")
    assert "SECRET" not in repr([dataset.encoding, dataset.a.encoding])
    repo = txstore.Repository.open(url)
    txstore.export_kerchunk(repo.readonly_session().store, tmp_path / "out" / "refs.json", format="json")
    assert not holds_secret(tmp_path / "out")
    for action in (
        repo.writable_session,
        lambda: txstore.Repository.open(f"{host.url}/absent?sig=SECRET"),
        lambda: txstore.Repository.open(f"{host.url}/not here?sig=SECRET"),
        lambda: txstore.Repository.open(f"{host.url}/repo?sig=SECRET-expired"),
        lambda: xr.open_dataset(url, engine="txstore", group="absent"),
    ):
        with pytest.raises(txstore.TxstoreError) as caught:
            action()
        assert "SECRET" not in repr(caught.value)
