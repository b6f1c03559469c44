"""A client that reads through a branch never gets one version's chunks under another's labels."""

import json

import pytest
import xarray as xr
import zarr

import txstore
from tests.serve.test_keys import ask
from tests.support.series import as_dict, create, write
from tests.support.serving import served
from txstore._serve import pins, snapshots

START = {2: 20, 4: 40, 6: 60}
MOVES = {
    "trim": (lambda store: txstore.trim(store, "t", before=4), {4: 40, 6: 60}),
    "trim the end": (lambda store: txstore.trim(store, "t", after=4), {2: 20, 4: 40}),
    "insert": (lambda store: write(store, {3: 30}), {2: 20, 3: 30, 4: 40, 6: 60}),
    "roll": (lambda store: [write(store, {8: 80}), txstore.trim(store, "t", before=4)], {4: 40, 6: 60, 8: 80}),
}


@pytest.fixture
def url(repo, serve, monkeypatch):
    monkeypatch.setattr(snapshots, "_FRESH_SECONDS", 1e-6)
    return serve(served(txstore.asgi_app(create(repo, START))))


def opened(url, agent="reader"):
    return xr.open_zarr(url, chunks=None, storage_options={"headers": {"User-Agent": agent}})


def change(repo, edit):
    with repo.transaction(message="Change") as store:
        edit(store)


@pytest.mark.parametrize("view", ["stored", "v2", "plain"])
@pytest.mark.parametrize(("edit", "after"), MOVES.values(), ids=MOVES)
def test_each_client_reads_the_version_that_it_opened(repo, url, view, edit, after):
    early = opened(f"{url}/{view}/main", "early")
    change(repo, edit)
    late = opened(f"{url}/{view}/main", "late")
    assert (as_dict(early), as_dict(late)) == (START, after)
    assert as_dict(opened(f"{url}/{view}/main", "early")) == after


def test_two_programs_on_one_machine_are_told_apart_by_a_cookie(repo, url):
    def in_a_program_of_its_own():
        return xr.open_zarr(f"{url.replace('127.0.0.1', 'localhost')}/v2/main", chunks=None, storage_options=fresh)

    fresh = {"skip_instance_cache": True}
    early = in_a_program_of_its_own()
    change(repo, MOVES["trim"][0])
    late = in_a_program_of_its_own()
    assert (as_dict(early), as_dict(late)) == (START, MOVES["trim"][1])


def test_an_arrays_own_metadata_pins_that_array_and_a_look_at_its_headers_does_not(repo, url):
    def snapshot_of(key):
        return ask(url, f"/stored/main/{key}").headers["Txstore-Snapshot"]

    first = snapshot_of("zarr.json")
    change(repo, MOVES["trim"][0])
    ask(url, "/stored/main/zarr.json", "HEAD")
    assert json.loads(ask(url, "/stored/main/t/zarr.json").body)["shape"] == [2]
    assert (snapshot_of("t/c/0"), snapshot_of("a/c/0/0")) == (repo.lookup_branch("main"), first)


@pytest.mark.parametrize("edit", [edit for edit, _ in MOVES.values()], ids=MOVES)
def test_a_client_that_cannot_be_placed_is_refused_once_labels_have_moved(repo, url, edit, caplog):
    change(repo, lambda store: write(store, {4: 41, 7: 70}))
    assert ask(url, "/stored/main/a/c/0/0").status == 200
    change(repo, edit)
    change(repo, lambda store: write(store, {9: 90}))
    reply, pinned = ask(url, "/stored/main/a/c/0/0"), f"{url}/stored/{repo.lookup_branch('main')}"
    assert reply.status == 409 and pinned in reply.body.decode() and pinned in caplog.text
    assert ask(url, f"{pinned.removeprefix(url)}/a/c/0/0").status == 200
    repo.create_tag("v1")
    assert ask(url, "/stored/v1/a/c/0/0").status == 200


def test_a_history_too_long_to_check_counts_as_moved(repo, url, monkeypatch):
    monkeypatch.setattr(pins, "_MOST_TIPS", 1)
    change(repo, lambda store: zarr.create_array(store, name="image", shape=(2,), dtype="u1").__setitem__(0, 1))
    assert [ask(url, f"/stored/main/{key}").status for key in ("a/c/0/0", "image/c/0")] == [409, 409]


def test_an_array_without_coordinates_is_served_unplaced_until_it_is_encoded_anew(repo, url):
    def save(chunks, value):
        layout = {"shape": (4, 4), "dtype": "u1", "chunks": chunks, "overwrite": True}
        change(repo, lambda store: zarr.create_array(store, name="image", **layout).__setitem__(..., value))
        return ask(url, "/stored/main/image/c/0/0").status

    assert [save((4, 2), 1), save((4, 2), 2), save((2, 4), 2)] == [200, 200, 409]


@pytest.mark.parametrize("branch", ["ops@night", "a^b"])
def test_a_branch_is_checked_whatever_its_name(repo, url, branch):
    repo.create_branch(branch)
    with repo.transaction(branch, message="Trim") as store:
        MOVES["trim"][0](store)
    assert ask(url, f"/stored/{branch}/a/c/0/0").status == 409


def test_a_chunk_of_an_array_that_has_gone_is_not_called_absent(repo, url):
    change(repo, lambda store: store.delete_dir_sync("a"))
    assert [ask(url, f"/stored/main/{name}/c/0/0").status for name in ("a", "never")] == [409, 404]
