"""Into txstore and out again."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import txstore
from tests.support.archive import weather
from tests.support.icechunk import UNREADABLE, create, keys_and_bytes, opened
from tests.support.locations import BUCKET
from txstore._api.door import set_key
from txstore._cli import main
from txstore._formats.icechunk.places import storage_at

ROWS = np.random.default_rng(0).integers(1, 256, (4, 20_000), np.uint8)


@pytest.fixture
def original(tmp_path, archive):
    """Its array has three native chunks and then a reference."""
    repo = create(icechunk.local_filesystem_storage(str(tmp_path / "ice")), archive.folder)
    (archive.folder / "row").write_bytes(ROWS[3].tobytes())
    os.utime(archive.folder / "row", (1e9, 1e9))
    with repo.transaction("main", message="Rows") as store:
        zarr.create_array(store, name="a", shape=ROWS.shape, chunks=(1, 20_000), dtype="u1", compressors=None)[:3] = (
            ROWS[:3]
        )
        store.set_virtual_ref(
            "a/c/3/0", f"file://{archive.folder}/row", offset=0, length=20_000, checksum=datetime.now(UTC)
        )
    return repo


def run(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def values(repo, path="a", **at):
    return zarr.open_array(repo.readonly_session(**at or {"branch": "main"}).store, path=path, mode="r")[...]


def add_attribute(repo, branch="main"):
    with repo.transaction(branch, message="Attribute") as store:
        zarr.open_array(store, path="a").attrs["count"] = len(list(repo.ancestry(branch=branch)))


def test_chunks_are_copied_once_through_branches_shifts_and_moves(original, tmp_path):
    original.create_branch("side", original.lookup_branch("main"))
    session = original.writable_session("side")
    session.shift_array("/a", [-1, 0])
    session.commit("Shift")
    session = original.rearrange_session("main")
    session.move("/a", "/b")
    session.commit("Move")
    repo = txstore.import_icechunk(original, tmp_path / "new")
    np.testing.assert_array_equal(values(repo, branch="side")[:3], ROWS[1:])
    assert repo.diff("main~1", "main").moved == {"a": "b"}
    assert sum(size for _, size in repo._connection.storage.list("chunks")) == 60_000
    entries = len(list(repo.ops_log()))
    assert len(list(txstore.import_icechunk(original, tmp_path / "new").ops_log())) == entries


def test_many_references_with_compressed_locations(original, archive, tmp_path):
    locations = [f"file://{archive.folder}/a-long-name-that-repeats-{number:06}.nc" for number in range(3000)]
    with original.transaction("main", message="Many") as store:
        zarr.create_array(store, name="many", shape=(3000,), chunks=(1,), dtype="u1")
        store.set_virtual_refs_arr("many", (3000,), locations, np.arange(3000, dtype="u8"), np.ones(3000, "u8"))
    manifests = original.list_manifest_files(original.lookup_branch("main"))
    assert any(original.inspect_manifest(each.id)["compression"]["num_compressed_refs"] for each in manifests)
    table = txstore.import_icechunk(tmp_path / "ice", tmp_path / "new", allow_virtual=[archive.folder])
    table = table.readonly_session().references("many").read_all()
    assert (table["path"].to_pylist(), table["offset"].to_pylist()) == (locations, list(range(3000)))


def test_a_changed_source_is_not_accepted_as_new(original, archive, tmp_path):
    with pytest.raises(txstore.VirtualAccessError, match="whether a source has changed"):
        txstore.import_icechunk(tmp_path / "ice", tmp_path / "new")
    (archive.folder / "row").write_bytes(bytes(20_000))
    os.utime(archive.folder / "row", (4e9, 4e9))
    with pytest.warns(UserWarning, match="have changed since Icechunk recorded them: 1"):
        repo = txstore.import_icechunk(tmp_path / "ice", tmp_path / "new", allow_virtual=[archive.folder])
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        values(repo)
    assert "has changed since" in run(
        "import", tmp_path / "one", tmp_path / "ice", "--create", "--allow", archive.folder, status=1
    )


def test_names_are_checked_before_anything_is_made(original, tmp_path):
    tip = original.lookup_branch("main")
    original.create_branch("old~1", tip)
    original.create_tag("main", tip)
    with pytest.raises(txstore.TxstoreError, match="(?s)'old~1'.*a branch 'main'"):
        txstore.import_icechunk(original, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_it_resumes_after_an_interrupt(original, tmp_path):
    original.create_branch("side", original.lookup_branch("main"))
    for branch in ("side", "main", "side"):
        add_attribute(original, branch)

    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        txstore.import_icechunk(original, tmp_path / "new", progress=interrupt)
    repo = txstore.import_icechunk(original, tmp_path / "new")
    assert (repo.list_branches(), len(list(repo.ancestry(branch="side")))) == ({"main", "side"}, 4)
    assert sum(entry.operation == "import" for entry in repo.ops_log()) == 4


def test_a_later_run_keeps_what_was_done_here(original, repo, tmp_path):
    with pytest.raises(txstore.AlreadyExistsError, match="not imported from"):
        txstore.import_icechunk(original, repo.url)
    repo = txstore.import_icechunk(original, tmp_path / "new")
    add_attribute(repo)
    ours = repo.lookup_branch("main")
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))
    original.create_branch("side", original.lookup_branch("main"))
    add_attribute(original, "side")
    txstore.import_icechunk(original, tmp_path / "new")
    np.testing.assert_array_equal(values(repo, branch="side"), ROWS)
    add_attribute(original)
    with pytest.raises(txstore.ConflictError, match="'main' has changed here, and has new commits there"):
        txstore.import_icechunk(original, tmp_path / "new")
    assert repo.lookup_branch("main") == ours


def test_a_later_run_undoes_no_merge_deletion_or_reset(original, tmp_path):
    original.create_branch("side", original.lookup_branch("main"))
    add_attribute(original, "side")
    repo = txstore.import_icechunk(original, tmp_path / "new")
    merged = repo.merge_branch("side", into="main")
    repo.delete_branch("side")
    txstore.import_icechunk(original, tmp_path / "new")
    assert (repo.lookup_branch("main"), sorted(repo.list_branches())) == (merged, ["main"])
    original.reset_branch("main", original.lookup_branch("side"))
    add_attribute(original)
    txstore.import_icechunk(original, tmp_path / "new")
    assert repo.lookup_snapshot("main~1").id == merged
    repo.reset_branch("main", merged)
    txstore.import_icechunk(original, tmp_path / "new")
    assert repo.lookup_branch("main") == merged


@pytest.mark.parametrize(("there", "here"), [(2, 4), (6, 2)])
def test_as_of_holds_on_both_sides_after_a_later_run(original, tmp_path, there, here):
    repo = txstore.import_icechunk(original, tmp_path / "new")
    repo.create_branch("ours")
    for _ in range(there):
        add_attribute(original)
    for _ in range(here):
        add_attribute(repo, "ours")
    txstore.import_icechunk(original, tmp_path / "new")
    for branch in ("main", "ours"):
        for each in repo.ancestry(branch=branch):
            assert repo.readonly_session(branch, as_of=each.written_at).snapshot_id == each.id


def test_what_a_run_cannot_keep_is_told(original, tmp_path):
    repo = txstore.import_icechunk(original, tmp_path / "new")
    before = repo.lookup_branch("main")
    original.writable_session("main").commit("Large", {"table": "x" * 2**20}, allow_empty=True)
    original.expire_snapshots(datetime.now(UTC))
    with pytest.warns(UserWarning) as caught:
        txstore.import_icechunk(original, tmp_path / "new")
    left_behind, cut = (str(each.message) for each in caught)
    assert before in left_behind
    assert original.lookup_branch("main") in cut
    np.testing.assert_array_equal(values(repo), ROWS)


@pytest.mark.parametrize("folder", ["My Data", "year=2020/é"])
@pytest.mark.parametrize("commit", [True, False])
def test_an_export_is_read_from_any_folder_committed_or_not(tmp_path, folder, commit):
    session = txstore.Repository.create(tmp_path / folder / "repo").writable_session()
    array = zarr.create_array(session.store, name="a", data=ROWS, chunks=(1, 20_000), attributes={"odd": np.nan})
    with pytest.raises(txstore.TxstoreError, match="'odd' of /a"):
        txstore.export_icechunk(session.store, tmp_path / "out")
    del array.attrs["odd"]
    if commit:
        session.commit("Rows")
    txstore.export_icechunk(session.store, tmp_path / "out")
    np.testing.assert_array_equal(values(opened(tmp_path / "out")), ROWS)


def test_the_command_takes_one_snapshot_or_all(original, archive, tmp_path):
    original.create_tag("v1", original.lookup_branch("main"))
    add_attribute(original)
    allow = ["--allow", archive.folder]
    run("import", tmp_path / "one", tmp_path / "ice", "--create", "--rev", "v1", "--group", "g", *allow)
    one = txstore.Repository.open(tmp_path / "one", allow_virtual=[archive.folder])
    np.testing.assert_array_equal(values(one, "g/a"), ROWS)
    assert one.readonly_session().chunk_stats("g/a").virtual == 1
    assert "3 commits" in run("import", tmp_path / "all", tmp_path / "ice", "--history", *allow)
    assert "--group cannot" in run("import", tmp_path / "all", tmp_path / "ice", "--history", "--group", "g", status=2)
    assert "must authorize" in run("export", tmp_path / "all", tmp_path / "back", "--format", "icechunk")
    np.testing.assert_array_equal(values(opened(tmp_path / "back")), ROWS)


@pytest.mark.parametrize(
    ("options", "prefixes"), [({}, 2), ({"embed": True, "keep_virtual": True}, 1), ({"embed": True}, 0)]
)
def test_icechunk_reads_an_export(repo, session, archive, tmp_path, options, prefixes):
    data = weather()
    txstore.import_files(archive.save(data, name="a b%.nc"), session.store, group="virtual")
    zarr.create_array(session.store, name="sharded", data=ROWS, chunks=(1, 5000), shards=(2, 20_000))
    zarr.create_array(session.store, name="dots", data=ROWS, chunk_key_encoding={"name": "v2", "separator": "."})
    zarr.create_array(session.store, name="scalar", data=np.array(7))
    zarr.create_array(session.store, name="v2", data=ROWS, zarr_format=2, order="F")
    set_key(session, "notes.xml", b"<notes/>")
    session.commit("All kinds")
    with pytest.warns(UserWarning, match="notes.xml"):
        assert len(txstore.export_icechunk(session.store, tmp_path / "out", **options)) == prefixes
    with pytest.raises(txstore.AlreadyExistsError):
        txstore.export_icechunk(session.store, tmp_path / "out")
    if options:
        shutil.rmtree(tmp_path / "repo")
    exported = opened(tmp_path / "out")
    for name in ("sharded", "dots", "v2"):
        np.testing.assert_array_equal(values(exported, name), ROWS)
    store = exported.readonly_session("main").store
    xr.testing.assert_identical(xr.open_zarr(store, group="virtual", consolidated=False), data)
    os.utime(archive.folder / "a b%.nc", (4e9, 4e9))
    assert (UNREADABLE in keys_and_bytes(opened(tmp_path / "out").readonly_session("main").store).values()) == bool(
        prefixes
    )


def test_both_ways_in_a_bucket(minio_server):
    place = minio_server.location()
    obstore_files, ours, theirs = place.objects(), place.child("ours"), place.child("theirs")
    obstore_files.put("sources/row", ROWS[3].tobytes())
    allowed = {f"{place.url}/sources/": place.options}
    with ours.create(allow_virtual=allowed).transaction(message="Rows") as store:
        zarr.create_array(store, name="a", data=ROWS, chunks=(1, 20_000), compressors=None)
        store.session.set_virtual_ref("a/c/3/0", f"{place.url}/sources/row")
    store = ours.open(allow_virtual=allowed).readonly_session().store
    prefixes = txstore.export_icechunk(store, theirs.url, storage_options=place.options)
    assert all(prefix.startswith(f"s3://{BUCKET}/") for prefix in prefixes)
    keys = icechunk.s3_credentials(**{name: place.options[name] for name in ("access_key_id", "secret_access_key")})
    access = icechunk.containers_credentials(dict.fromkeys(prefixes, keys))
    exported = icechunk.Repository.open(storage_at(theirs.url, place.options), authorize_virtual_chunk_access=access)
    np.testing.assert_array_equal(values(exported), ROWS)
    for name, source in {"by URL": theirs.url, "as an object": exported}.items():
        options = {"storage_options": place.options, "source_options": place.options, "allow_virtual": prefixes}
        np.testing.assert_array_equal(values(txstore.import_icechunk(source, place.child(name).url, **options)), ROWS)
