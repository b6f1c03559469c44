import numpy as np
import pytest
import zarr

import txstore
from tests.support.import_sources import VALUES, refused, row_references, values
from txstore import import_kerchunk


def test_an_import_goes_beside_other_data(tmp_path, session):
    zarr.create_array(session.store, name="mine", data=VALUES + 1)
    zarr.open_group(session.store).attrs["owner"] = "me"
    import_kerchunk(row_references(tmp_path) | {".zattrs": {"title": "T"}}, session.store)
    report = import_kerchunk(row_references(tmp_path), session.store, group="/deep/er/")
    assert report.arrays[0].path == "deep/er/a"
    assert zarr.open_group(session.store).attrs.asdict() == {"owner": "me", "title": "T"}
    np.testing.assert_array_equal(zarr.open_group(session.store)["deep"]["er"]["a"][...], values(session, "mine") - 1)


def test_an_array_is_replaced_only_on_request_and_then_wholly(tmp_path, session):
    references = row_references(tmp_path)
    import_kerchunk(references, session.store, zarr_format=2)
    zarr.create_array(session.store, name="mine", data=VALUES, zarr_format=2)
    session.commit("First")
    del references["a/5.0"]
    refused(session, "'/a'.*overwrite=True", import_kerchunk, references, zarr_format=2)
    import_kerchunk(references, session.store, zarr_format=2, overwrite=True)
    np.testing.assert_array_equal(values(session), [*VALUES[:5], [0] * 4])
    np.testing.assert_array_equal(values(session, "mine"), VALUES)


@pytest.mark.parametrize(
    ("entries", "options", "named"),
    [
        ({".zattrs": {"title": "Other"}}, {}, "attribute 'title'"),
        ({"notes": "other"}, {}, "value at 'notes'"),
        ({}, {"group": "a/b"}, "there is an array"),
        ({}, {"zarr_format": 2, "overwrite": True}, "v3 group"),
        ({}, {"group": "../up"}, "plain relative path"),
    ],
)
def test_nothing_else_is_overwritten_either(tmp_path, session, entries, options, named):
    import_kerchunk(row_references(tmp_path) | {".zattrs": {"title": "T"}, "notes": "text"}, session.store)
    refused(session, named, import_kerchunk, {".zgroup": {"zarr_format": 2}} | entries, **options)


def test_only_a_writable_txstore_store_is_a_destination(tmp_path, session):
    refused(session.repository.readonly_session(), "read-only", import_kerchunk, row_references(tmp_path))
    with pytest.raises(txstore.TxstoreError, match="session.store"):
        import_kerchunk(row_references(tmp_path), zarr.storage.MemoryStore())


def test_progress_reaches_its_total(tmp_path, session):
    calls = []
    import_kerchunk(row_references(tmp_path), session.store, progress=lambda *call: calls.append(call))
    assert calls[-1] == ("Importing chunks", 6, 6)


def test_overwriting_never_relabels_the_arrays_that_stay(tmp_path, session):
    for name, labels in {"a": [1, 2], "b": [1, 2], "c": [2, 3]}.items():
        zarr.create_array(tmp_path / name, name=name, data=np.ones(2), dimension_names=["x"])
        zarr.create_array(tmp_path / name, name="x", data=np.array(labels), dimension_names=["x"])
    for name in "ab":
        txstore.import_zarr(tmp_path / name, session.store, overwrite=True)
    refused(session, "coordinates of 'a' but not that array", txstore.import_zarr, tmp_path / "c", overwrite=True)
    assert values(session, "x").tolist() == [1, 2]


def test_the_report_tells_of_data_that_zarr_will_not_list(tmp_path, session):
    zarr.create_group(session.store)
    [note] = import_kerchunk(row_references(tmp_path), session.store, group="old", zarr_format=2).notes
    assert "will not list the v2 data" in note
