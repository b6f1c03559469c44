"""How repositories, sessions and their lists look at a prompt and in a notebook."""

import itertools
import re
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.keys import GROUP, commit, put
from tests.support.metered import metered


def lines_of(thing):
    """The lines of a repr, with single spaces and without their times."""
    return [" ".join(re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "", line).split()) for line in repr(thing).splitlines()]


@pytest.fixture(autouse=True)
def author(monkeypatch):
    monkeypatch.setenv("TXSTORE_AUTHOR", "job")


@pytest.fixture
def weather(repo):
    days = np.arange("2025-01-01", "2025-01-04", dtype="M8[D]").astype("M8[ns]")
    data = xr.Dataset({"air": (("time", "station"), np.full((3, 2), 280.0))}, {"time": days})
    with repo.transaction("main", message="Three days\n\nFrom the feed.") as store:
        txstore.to_store(data, store, group="surface", encoding={"air": {"chunks": (1, 2)}})
    return repo


def test_a_repository_shows_its_branches_tags_and_recent_commits(weather):
    weather.create_branch("empty", "main~1")
    weather.create_tag("v1")
    weather.protect("main")
    tip, first = weather.ancestry()
    newest, oldest = f"{tip.id[:10]} job Three days", f"{first.id[:10]} job {first.message}"
    assert lines_of(weather) == [
        f"<txstore.Repository {weather.url}>",
        "Branches:",
        f"main (protected) {newest}",
        f"empty {oldest}",
        "Tags:",
        f"v1 {newest}",
        "Recent commits on main:",
        newest,
        oldest,
    ]
    assert all(word in weather._repr_html_() for word in ("empty", "v1", "Three days"))
    assert str(weather) == f"<txstore.Repository {weather.url}>"


def test_a_session_shows_its_tree_and_its_changes(weather):
    session = weather.writable_session()
    tree = [
        "Groups and arrays:",
        "/",
        "└── surface/",
        "├── air float64 (time: 3, station: 2)",
        "└── time int64 (time: 3)",
    ]
    assert lines_of(session)[1:] == [*tree, "Uncommitted changes:", "none"]
    zarr.open_array(session.store, path="surface/air")[1] = 281
    assert lines_of(session)[6:8] == ["Uncommitted changes:", "changed /surface/air at 2025-01-02"]
    assert "/surface/air at 2025-01-02" in session._repr_html_()
    assert lines_of(weather.readonly_session())[1:] == tree
    assert "\n" not in str(session)


def test_a_large_repository_and_session_show_only_a_screenful(repo):
    for number in range(15):
        commit(repo, {f"group{number}-{each}/zarr.json": GROUP for each in range(3)})
        repo.create_branch(f"branch{number}")
    shown = lines_of(repo)
    assert [line.split()[0] for line in shown[2:5]] == ["main", "branch14", "branch13"]
    assert (shown[12], shown[-1], len(shown)) == ("and 6 more", "and more", 20)
    assert lines_of(repo.readonly_session())[33:] == ["and more"]


def test_showing_a_serializable_session_is_no_read(weather):
    session = put(weather.writable_session(serializable=True), {"notes": b"mine"})
    assert "air" in repr(session)
    commit(weather, {"other/zarr.json": GROUP})
    assert session.commit("Notes") == weather.lookup_branch("main")


def test_a_failure_of_the_storage_is_shown_and_not_raised(weather, tmp_path):
    commit(weather, {f"group{number}/zarr.json": GROUP for number in range(3000)})
    session = txstore.Repository.open(weather.url).readonly_session()
    shutil.rmtree(tmp_path / "repo" / "manifests")
    assert lines_of(session)[-1].startswith("No more can be read: ")


@pytest.mark.parametrize(
    ("call", "first_row"),
    [
        (lambda repo: repo.ancestry(), "job Commit 11"),
        (lambda repo: repo.ops_log(), "Commit 11"),
        (lambda repo: repo.readonly_session().nodes(), "/g00 group"),
        (lambda repo: repo.readonly_session().list_keys(), "g00/zarr.json"),
    ],
)
def test_a_list_shows_its_first_rows_and_still_yields_them(repo, call, first_row):
    for number in range(12):
        commit(repo, {f"g{number:02}/zarr.json": GROUP}, message=f"Commit {number}")
    everything, results = list(call(repo)), call(repo)
    shown = lines_of(results)
    assert shown[1].endswith(first_row) and shown[11:] == ["and more"]
    assert results._repr_html_().count("<tr>") == 10
    assert list(itertools.islice(results, 3)) == everything[:3]
    assert lines_of(results)[1] == shown[4]
    assert list(results) == everything[3:]
    assert lines_of(results)[1:] == ["none"]


def test_showing_a_long_history_reads_only_its_start(repo):
    for number in range(300):
        repo.writable_session().commit(f"Commit {number}", allow_empty=True)
    with metered(repo) as (reopened, usage):
        results = reopened.ancestry()
        assert "Commit 299" in repr(results)
        to_show = len(usage.reads)
        assert len(list(results)) == 301 and len(usage.reads) > to_show


@pytest.mark.parametrize("failure", [txstore.StorageError("The disk is gone."), KeyboardInterrupt()])
def test_a_failure_while_showing_a_list_never_passes_for_its_end(weather, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    results = weather.readonly_session().nodes()
    with monkeypatch.context() as patch:
        patch.setattr("txstore._api.session.node_info", fail)
        try:
            assert lines_of(results)[-1] == "No more can be read: The disk is gone."
        except KeyboardInterrupt:
            assert isinstance(failure, KeyboardInterrupt)
    with pytest.raises(txstore.TxstoreError):
        list(results)


def test_users_text_cannot_steer_a_terminal(repo):
    hostile = "\x1b[2J\r"
    commit(repo, {f"{hostile}/zarr.json": GROUP}, message=hostile)
    session = put(repo.writable_session(), {f"new{hostile}/zarr.json": GROUP})
    for shown in (repo, session, session.status(), session.nodes(), repo.ancestry(), repo.ops_log()):
        assert r"\x1b[2J\r" in repr(shown) and "\x1b" not in repr(shown)


def test_notebook_displays_escape_users_text(repo):
    repo.create_branch("<script>")
    session = put(repo.writable_session("<script>"), {"<script>/zarr.json": GROUP})
    for shown in (repo, session, session.status(), session.nodes(), repo.ops_log()):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()


def test_no_display_shows_a_key(s3):
    repo = s3.create(allow_virtual={s3.url: s3.options})
    session = repo.writable_session()
    shown = "".join([repr(repo), repr(session), repr(session.store), repo._repr_html_(), session._repr_html_()])
    assert s3.url in shown
    assert s3.options["secret_access_key"] not in shown
