"""History, branches, groups and addresses on the web page."""

import html
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

import numpy as np
import pytest
import zarr
from starlette.applications import Starlette
from starlette.routing import Mount

import txstore
from tests.support.pages import DAYS, commit, fetch, put, weather
from txstore._api.door import set_key
from txstore._dataset.array import Array


def test_history_is_paged_and_has_every_branch(repo, get):
    repo.create_branch("side/one")
    with commit(repo, "side/one", "On the side") as store:
        put(store, "a", [1])
    session = repo.writable_session()
    for number in range(55):
        session.commit(f"Number {number}.", allow_empty=True)
    repo.create_tag("v1")
    first = get()
    assert "Number 54. main v1" in first.text and "Number 4." not in first.text
    second = get(first.link("Older"))
    assert "Number 4." in second.text and "On the side side/one" in second.text and "Older" not in second.text
    assert "Number" not in get(rev="side/one").text
    assert "side/one branch" in get("refs").text
    assert "default-src 'none'" in first.headers["Content-Security-Policy"]


def test_the_tree_is_folded_and_paged_and_hides_bookkeeping(repo, get):
    with commit(repo) as store:
        put(store, "g/inner", np.ones((2, 3), "i2"), ["y", "x"])
        for number in range(100):
            set_key(store.session, f"key{number:03}", b"x")
        set_key(store.session, ".exported", b"x")
        set_key(store.session, "g/.imported/files", b"x")
    folded = get("browse")
    assert "inner" not in folded.text and "key099" not in folded.text and ".exported" not in folded.text
    assert "key099" in get(folded.link("Next")).text
    unfolded = get(folded.link("Unfold g")).text
    assert re.search("inner y 2 . x 3 int16 1 inline", unfolded) and ".imported" not in unfolded
    assert not re.search("[.](im|ex)ported", get("commit").text + get("commit", page=2).text)


def test_expired_snapshots_are_explained(repo, get):
    for value in (1, 2):
        with commit(repo) as store:
            put(store, "a", [value])
    repo.expire_snapshots(datetime.now(UTC))
    assert "expired" in get().text and "before this one has expired" in get("commit").text
    assert "This snapshot has expired" in get("commit", rev="main~1").text
    assert get("browse", rev="main~1").status == get("change", path="a").status == 410


def test_bad_queries_are_explained(repo, get):
    with commit(repo) as store:
        weather(store, np.ones((2, 2, 2)))
    bad = [{"i0": 2}, {"i0": "-1"}, {"x": "lat"}, {"r1": "5:"}, {"r1": "1"}, {"low": "nan"}, {"low": 2, "high": 1}]
    for screen in ("browse", "change"):
        for query in bad:
            reply = get(screen, path="t", **query)
            assert reply.status == 400 and "must be" in reply.text, query
        for query in [
            {"rev": "nope"},
            *({"path": path} for path in ("nope", "../t", "a//b", "t/c", "\0", "t/zarr.json")),
        ]:
            assert get(screen, **query).status == 404, query
    assert (get(page="x").status, get(page=9).status, get("commit", parent=2).status) == (400, 404, 400)
    assert get("commit?screen=x&self=x").status == 200


def test_a_commit_lists_moves_removals_and_attributes(repo, get):
    with commit(repo) as store:
        put(store, "a", [1, 2], attributes={"note": "old"})
        put(store, "gone", [1])
    with commit(repo) as store:
        store.session.move("a", "b")
        zarr.open_array(store, path="b").attrs["note"] = "new"
        store.delete_dir_sync("gone")
    reply = get("commit")
    assert "moved /b from /a; attributes note" in reply.text and get(reply.link("/gone")).status == 200
    assert "note old new" in get(reply.link("/b<")).text


def test_every_link_works_below_a_prefix(repo, server):
    url, apps = server
    repo.create_branch("a/b&c #d")
    with commit(repo, "a/b&c #d") as store:
        put(store, "g?=%41/x+y #é", [[1, 2], [3, 4]], attributes={"half": "\ud800"})
    apps[:] = [Starlette(routes=[Mount("/my/data", txstore.asgi_app(repo))])]
    waiting, seen, texts = [f"{url}/my/data/"], set(), []
    while waiting:
        if (page := waiting.pop()) not in seen:
            seen.add(page)
            reply = fetch(page)
            assert reply.status == 200 and page.startswith(f"{url}/my/data/"), page
            texts.append(reply.text)
            # Zooming and choosing lead on and on, so those links are followed only from a screen as it opens.
            links = [] if "&x=" in page else re.findall(r'(?:href|src)="(?!data:|#)([^"#]*)', reply.html)
            waiting += [urljoin(page, html.unescape(link)) for link in links]
    assert any(f"zarr3://{url}/my/data/stored/" in text for text in texts)


@pytest.mark.parametrize("rev", ["", "main"])
def test_pages_of_history_stay_as_they_were(repo, get, rev):
    repo.create_branch("side")
    repo.create_branch("late")
    side, session = repo.writable_session("side"), repo.writable_session()
    repo.writable_session("late").commit("Old, and merged late", allow_empty=True)
    for number in range(55):
        session.commit(f"Number {number}.", allow_empty=True)
        if number > 50:
            side.commit(f"Side {number}.", allow_empty=True)
    older = get(rev=rev).link("Older")
    subjects = re.compile(r'class="subject"[^>]*>([^<]*)')
    expected = subjects.findall(get(older).html)
    assert "Number 0." in expected and "as it was" not in get(older).text

    repo.delete_branch("side")
    session.commit("A new one", allow_empty=True)
    repo.merge_branch("late", into="main")
    again = get(older)
    assert subjects.findall(again.html) == expected and "as it was when you opened them" in again.text
    assert "A new one" not in get(again.link("Newer")).text and "A new one" in get(again.link("as it is now")).text


def test_history_is_searched_by_message_author_date_and_path(repo, get, monkeypatch):
    for name, message, author in [("g/a", "Load the rain\n\nFrom Oslo", "Nightly"), ("b", "Mend the RAIN", "hand")]:
        session = repo.writable_session()
        put(session.store, name, [1])
        session.commit(message, author=author)
    day = repo.lookup_snapshot("main").written_at.astimezone(UTC).date()

    def found(**query):
        return re.findall(r'class="subject"[^>]*>(Load|Mend)', get(**query).html)

    assert found(message="rain") == ["Mend", "Load"] and found(message="oslo rain") == found(author="night") == ["Load"]
    assert found(path="/g") == found(path="g/a", rev="main") == ["Load"] and found(path="b", author="night") == []
    assert "Mend" in found(since=day, until=day) and found(since=day + timedelta(1)) == []
    assert found(until=day - timedelta(2)) == [] and "No commit matches" in get(message="snow").text
    assert get(since="yesterday").status == get(path="a/../b").status == 400

    monkeypatch.setattr("txstore._api.histories.COMMITS_SEARCHED_FOR_A_PATH", 1)
    assert "were searched for that path" in get(path="g").text and "No commit" not in get(path="g").text
    assert found(path="g", author="night") == ["Load"]


def test_branches_and_tags_have_their_commits_in_natural_order(repo, get):
    message = " ".join(f"word{number}" for number in range(75))
    with commit(repo, message=message) as store:
        put(store, "a", [1])
    for name in ("v10", "v9", "v1"):
        repo.create_tag(name)
    repo.create_branch("fix")
    repo.protect("main", {"arrays": {"a": {}}})
    reply, time = get("refs"), f"{repo.lookup_snapshot('main').written_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    assert f"main protected branch , with checks of a {message} {time}" in reply.text and "fix branch" in reply.text
    assert re.findall(r"(v\d+) tag", reply.text) == ["v1", "v9", "v10"]
    assert all(message in get(screen).text for screen in ("", "commit", "browse"))
    for screen in ("", "refs", "compare"):
        assert "fix compared with main" in get(get(screen).link("Compare fix with main")).text


@pytest.mark.parametrize("path", ["nope", "refs/", "a/b%2Fc/d"])
def test_an_unknown_address_has_a_way_back(repo, server, path):
    url, apps = server
    apps[:] = [Starlette(routes=[Mount("/my/data", txstore.asgi_app(repo))])]
    address = f"{url}/my/data/{path}"
    reply = fetch(address)
    assert reply.status == 404 and urljoin(address, reply.link("Go to the history")) == f"{url}/my/data/"
    assert urljoin(address, re.search('"stylesheet" href="([^"]*)', reply.html)[1]) == f"{url}/my/data/page.css"


def test_a_group_is_searched_at_any_depth(repo, get):
    with commit(repo) as store:
        put(store, "model/deep/t2m", [1], attributes={"long_name": "Air Temperature"})
        put(store, "model/rain", [1])
        put(store, "other/t2m", [1])

    def found(**query):
        return re.findall(r'browse\?[^"]*path=([^"&]*)">[^<]*</a> <span class="quiet">', get("browse", **query).html)

    assert found(find="T2M") == ["model/deep/t2m", "other/t2m"]
    assert found(find="t2m", path="model")[-1:] == found(find="air temp") == ["model/deep/t2m"]
    assert "Nothing here has those words" in get("browse", find="snow").text


def test_a_group_shows_its_coverage_and_reads_no_data(repo, get, monkeypatch):
    with commit(repo) as store:
        put(store, "time", [0, 1, 2, 3, 5], ["time"], DAYS)
        options = {"dimension_names": ["time", "member", "y", "x"], "fill_value": np.nan, "dtype": "f4"}
        array = zarr.create_array(store, name="t", shape=(5, 2, 2, 2), chunks=(1, 1, 2, 2), **options)
        array[0], array[2, 0], array[3:] = 1, 1, 1
    asked, read = set(), Array.read
    monkeypatch.setattr(Array, "read", lambda self, *at: asked.add(self.info.path) or read(self, *at))
    reply = get(get("browse").link("Which steps have data"))
    assert "/t has 7 of 10 chunks, along time, member" in reply.text and asked == {"time"}
    assert "missing 2020-01-02 missing 2020-01-03, member index 1" in reply.text
    assert "/time skips 1 step of 1d missing 2020-01-05" in reply.text and "newest 2020-01-06" in reply.text
    assert re.search('class="absent" x="20.00%" width="20.00%"', reply.html)
    assert re.search('class="partial" x="40.00%" width="20.00%"', reply.html)


def test_an_open_screen_stays_on_its_snapshot_and_finds_the_same_day_in_a_newer_one(repo, get):
    with commit(repo) as store:
        weather(store, np.arange(4)[:, None, None] * np.ones((2, 2)), days=range(4), chunks=(1, 2, 2))
    opened = get("browse", path="t", i0=1)
    assert re.search("data-watch[^>]* hidden", opened.html)
    with commit(repo) as store:
        txstore.trim(store, "time", before="2020-01-03")
    following = get(opened.link("›"))
    assert (following.field("l0"), following.captions) == ("2020-01-03", ["t all 2 K"])
    assert "main has moved" in following.text and not re.search("data-watch[^>]* hidden", following.html)
    newest = get(following.link("Show it as it is now"))
    assert (newest.field("l0"), newest.field("i0"), newest.captions) == ("2020-01-03", "0", ["t all 2 K"])
    assert get("tip", rev="main").json == {"id": repo.lookup_branch("main")} and get("tip", rev="gone").json == {
        "id": None
    }
