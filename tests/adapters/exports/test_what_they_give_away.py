"""An export of references holds no secret, and no reference that txstore itself would refuse to read."""

import sys

import numpy as np
import pytest
import zarr

import txstore
from tests.support.archive import weather
from tests.support.import_sources import folder_contents
from tests.support.static_host import StaticHost

NEEDS_ICECHUNK = pytest.mark.skipif(sys.version_info < (3, 12), reason="Icechunk needs Python 3.12")
EXPORTS = [
    pytest.param(lambda store, url: txstore.export_kerchunk(store, url, format="json"), id="json"),
    pytest.param(txstore.export_kerchunk, id="parquet"),
    pytest.param(txstore.export_manifest, id="table"),
    pytest.param(lambda store, url: txstore.export_icechunk(store, url), id="icechunk", marks=NEEDS_ICECHUNK),
]


@pytest.mark.parametrize("export", EXPORTS)
def test_a_source_that_has_changed_is_refused(session, archive, tmp_path, export):
    txstore.import_files(archive.save(weather(), name="a.nc"), session.store)
    session.commit("Refer")
    archive.save(weather(10, 6), name="a.nc")
    with pytest.raises(txstore.VirtualSourceError, match="a.nc has changed"):
        export(session.store, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("spelling", ["http://me:hunter2@{}/repo", "http://{}/repo?code=hunter2"])
def test_the_secret_in_a_repositorys_url_is_in_no_reference(session, tmp_path, spelling):
    zarr.create_array(session.store, name="a", data=np.random.default_rng(0).random(500))
    session.commit("A native chunk")
    with StaticHost(tmp_path) as host:
        reader = txstore.Repository.open(spelling.format(host.url.removeprefix("http://"))).readonly_session()
        [path] = reader.references("a").read_all()["path"].to_pylist()
        txstore.export_kerchunk(reader.store, tmp_path / "out/a.json", format="json")
        prefixes = txstore.export_icechunk(reader.store, tmp_path / "out/ice") if sys.version_info >= (3, 12) else []
    assert path.startswith(f"{host.url}/repo/chunks/") and "hunter2" not in f"{path}{prefixes}"
    assert not any(b"hunter2" in data for data in folder_contents(tmp_path / "out").values())
