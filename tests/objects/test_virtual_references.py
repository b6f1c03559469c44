"""References into local files: the allow-list, stamps, relocation and materializing. Other services are in storage/."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import txstore
from tests.support.folders import collect_everything, reopened
from tests.support.keys import array, contents, get, noise, put, stored

DATA = noise("source", 3000)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive" / "day.nc").write_bytes(DATA)
    return tmp_path / "archive" / "day.nc"


@pytest.fixture
def session(tmp_path, source):
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[source.parent])
    return put(repo.writable_session(), {"a/zarr.json": array([3])})


@pytest.fixture
def committed(session, source):
    session.set_virtual_refs("a", coords=[[0], [1]], urls=str(source), offsets=[0, 1000], lengths=[1000, 10])
    session.set_virtual_ref("whole", source)
    session.commit("Refer")
    return session.repository


EXPECTED = {"a/zarr.json": array([3]), "a/c/0": DATA[:1000], "a/c/1": DATA[1000:1010], "whole": DATA}


@pytest.mark.parametrize("column", [list, np.array, pa.array, lambda urls: pa.chunked_array([urls[:1], urls[1:]])])
def test_references_come_as_columns_of_any_kind_in_any_order(session, source, column):
    urls = column([str(source), f"file://{source}", str(source)])
    session.set_virtual_refs(
        "/a", coords=[[2], [0], [1]], urls=urls, offsets=column([5, 0, 0]), lengths=column([-1, 4, 0])
    )
    assert contents(session) == {"a/zarr.json": array([3]), "a/c/0": DATA[:4], "a/c/2": DATA[5:]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coords": [[0], [3]]}, r"Chunk \(3,\) is outside"),
        ({"coords": [[1], [1]]}, "more than once"),
        ({"coords": [[0, 0], [0, 1]]}, r"shape \(n, 1\)"),
        ({"offsets": [0, -1]}, "negative"),
        ({"offsets": [0.5, 1]}, "integers"),
        ({"lengths": [1]}, "one item for each"),
        ({"lengths": [1, 3001]}, "has only 3000 bytes"),
        ({"urls": "relative.nc"}, "not an absolute path"),
        ({"urls": "https://user:secret@example.org/f"}, "never stores"),
    ],
)
def test_bad_references_are_refused_and_none_is_kept(session, source, change, message):
    good = {"coords": [[0], [1]], "urls": str(source), "offsets": [0, 0], "lengths": [1, 1]}
    with pytest.raises(txstore.TxstoreError, match=message):
        session.set_virtual_refs("a", **good | change)
    assert list(session.list_keys()) == ["a/zarr.json"]


def test_a_reader_follows_only_what_it_allowed_and_is_told_what_to_allow(committed, source):
    for allowed in (None, [str(source.parent)[:-1]], [source.parent / "day"]):
        with pytest.raises(txstore.VirtualAccessError, match=f"file://{source.parent}/"):
            stored(reopened(committed, allow_virtual=allowed))
    assert stored(reopened(committed, allow_virtual={f"file://{source.parent.parent}": None})) == EXPECTED


@pytest.mark.parametrize("route", ["archive/../secret", "archive/link", "archive/folder/secret", "archive-2/secret"])
def test_no_path_leads_out_of_an_allowed_folder(session, source, tmp_path, route):
    (tmp_path / "archive-2").mkdir()
    for secret in (tmp_path / "secret", tmp_path / "archive-2" / "secret"):
        secret.write_bytes(b"secret")
    (source.parent / "link").symlink_to(tmp_path / "secret")
    (source.parent / "folder").symlink_to(tmp_path)
    session.set_virtual_ref("a/c/0", f"file://{tmp_path}/{route}", 0, 6)
    with pytest.raises(txstore.VirtualAccessError):
        get(session, "a/c/0")


def test_a_rewrite_to_the_same_size_within_the_same_second_is_noticed(committed, source):
    modified = source.stat().st_mtime_ns
    source.write_bytes(DATA[::-1])
    os.utime(source, ns=(modified + 1000, modified + 1000))
    with pytest.raises(txstore.VirtualSourceError, match="day.nc has changed"):
        stored(committed)
    [problem] = committed.verify(sources=True).problems
    assert (problem.object, problem.arrays, committed.verify().ok) == (f"file://{source}", ("a", "whole"), True)
    assert stored(reopened(committed, allow_virtual=[source.parent], check_sources=False))["whole"] == DATA[::-1]


def test_a_rewrite_that_is_dated_1970_is_noticed(committed, source):
    source.write_bytes(DATA[::-1])
    os.utime(source, ns=(0, 0))  # as a reproducible archive dates its files
    with pytest.raises(txstore.VirtualSourceError, match="day.nc has changed"):
        stored(committed)


def test_relocation_follows_a_copy_in_old_snapshots_and_leaves_later_references_alone(committed, source, tmp_path):
    shutil.copytree(source.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    repo = reopened(committed, allow_virtual=[tmp_path])
    assert repo.relocate_sources(source.parent, tmp_path / "copy") == 1
    source.write_bytes(b"another file")
    session = repo.writable_session()
    session.set_virtual_ref("a/c/2", source)
    session.commit("Refer to the old place again")
    assert stored(repo, "main~1") == EXPECTED
    collect_everything(repo)
    assert stored(reopened(repo, allow_virtual=[tmp_path])) == EXPECTED | {"a/c/2": b"another file"}
    assert [(each.url, each.references) for each in repo.list_sources()] == [
        (f"file://{source}", 1),
        (f"file://{tmp_path}/copy/day.nc", 3),
    ]
    (tmp_path / "copy" / "day.nc").write_bytes(DATA[::-1])
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        stored(repo)


def test_a_relocation_to_a_file_of_another_size_is_refused_or_if_unreachable_fails_on_reading(
    committed, source, tmp_path
):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "day.nc").write_bytes(DATA[:-1])
    everywhere = reopened(committed, allow_virtual=[tmp_path])
    with pytest.raises(txstore.VirtualSourceError, match="2999 bytes"):
        everywhere.relocate_sources(source.parent, tmp_path / "copy")
    committed.relocate_sources(source.parent, tmp_path / "copy")
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        stored(everywhere)
    (tmp_path / "copy" / "day.nc").write_bytes(DATA)
    assert stored(everywhere) == EXPECTED


def test_a_materialized_snapshot_needs_no_source(committed, source):
    session = committed.writable_session()
    assert session.materialize() == 3
    session.commit("Materialize")
    source.unlink()
    assert stored(reopened(committed)) == EXPECTED


def test_materializing_is_all_or_nothing(committed, source):
    session = committed.writable_session()
    (source.parent / "other.nc").write_bytes(b"other")
    session.set_virtual_ref("a/c/2", source.parent / "other.nc")
    (source.parent / "other.nc").unlink()
    with pytest.raises(txstore.VirtualSourceError, match="other.nc is missing"):
        session.materialize("a")
    assert session.chunk_stats("a").virtual == 3


def test_a_relocation_by_another_process_spares_what_an_open_session_refers_to_later(committed, source, tmp_path):
    session = committed.writable_session()
    shutil.copytree(source.parent, tmp_path / "copy")
    reopened(committed).relocate_sources(source.parent, tmp_path / "copy")
    session.set_virtual_ref("a/c/2", source)
    session.commit("Refer to the old place again")
    assert committed.readonly_session().references("a").read_all()["path"][-1].as_py() == f"file://{source}"
