"""Changes and comparisons on the web page, judged by dictionaries of labels and by `Diff.labels`."""

import re

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.pages import DAYS, INFINITE, MISSING, TOP, commit, fetch, put, weather


def series(values_by_day):
    """Maps of two by two, from a dictionary by the number of the day."""
    days = sorted(values_by_day)
    values = np.array([values_by_day[day] for day in days], float).reshape(-1, 1, 1) + np.array(
        [[0, 0.25], [0.5, 0.75]]
    )
    times = np.datetime64("2020-01-01", "ns") + np.array(days, "m8[D]")
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, {"time": times, "lat": [-10, 10]})


def write(repo, values_by_day, branch="main", chunk=1, message="Write"):
    with commit(repo, branch, message) as store:
        encoding = {"t": {"chunks": (chunk, 2, 2)}}
        txstore.to_store(series(values_by_day), store, along="time", existing="replace", encoding=encoding)


def day_text(day):
    return str(np.datetime64("2020-01-01") + np.timedelta64(day, "D"))


def walk(get, reply):
    """The screens that "Next change" leads through."""
    replies = [reply]
    while replies[-1].has_link("Next change"):
        replies.append(get(replies[-1].link("Next change")))
    assert all(each.status == 200 for each in replies)
    return replies


def stops(replies):
    return [reply.element("stop").partition(": ")[2] for reply in replies]


@pytest.mark.parametrize("seed", range(10))
def test_next_change_steps_through_exactly_what_differs(repo, get, seed):
    random, chunk = np.random.default_rng(seed), [1, 3][seed % 2]
    before = {day: int(random.integers(3)) for day in range(24) if day < 3 or random.random() < 0.8}
    write(repo, before, chunk=chunk)
    repo.create_branch("fix")
    after = dict(before)
    for _ in range(3):
        written = {int(day): int(random.integers(3)) for day in random.integers(3, 28, 2)}
        write(repo, written, "fix")
        after |= written
    if seed % 3:
        with commit(repo, "fix") as store:
            txstore.trim(store, "time", before="2020-01-04")
        after = {day: value for day, value in after.items() if day >= 3}
    write(repo, {40: 1})

    expected = {
        "changed": [day for day in sorted(after) if before.get(day, after[day]) != after[day]],
        "added": sorted(after.keys() - before),
        "removed": sorted(before.keys() - after),
    }
    found = repo.diff("main", "fix", merge_base=True).labels("t", "time")
    assert all(
        [*map(str, getattr(found, verb).astype("M8[D]"))] == [*map(day_text, days)] for verb, days in expected.items()
    )
    replies = walk(get, get("compare", rev="fix"))
    every = [(verb, day) for verb, days in expected.items() for day in days]
    assert stops(replies) == [f"{verb} time {day_text(day)}" for verb, day in every]
    for reply, (verb, day) in zip(replies, every, strict=True):
        sides = {"Before": before.get(day), "After": after.get(day)}
        captions = [f"{side} {value} to {value + 0.75} K" for side, value in sides.items() if value is not None]
        assert reply.captions == captions + [
            f"Difference all {after[day] - before[day]} K" for _ in range(verb == "changed")
        ]
    assert stops([get(replies[-1].link("Previous change"))]) == stops(replies[-2:-1])


def test_an_inserted_day_changes_no_other(repo, get):
    write(repo, {day: day for day in range(24) if day != 4})
    write(repo, {4: 4})
    assert "changed /t added 2020-01-05 changed /time added 2020-01-05 " in get("commit").text
    reply = get("change", path="t")
    assert stops(walk(get, reply)) == ["added time 2020-01-05"] and "All of this was added" in reply.text
    assert "None of the 4 values in this slice differs" in get("change", path="t", l0="2020-01-10").text
    assert "None of the 23 values that both versions have here differs" in get("change", path="time").text


def test_a_corrected_file_opens_on_the_day_that_it_corrected(tmp_path, server):
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path])
    for name, values in (("first.nc", {}), ("second.nc", {6: 9, 7: 9})):
        series(dict.fromkeys(range(12), 1) | values).to_netcdf(tmp_path / name)
        with commit(repo) as store:
            txstore.import_files(tmp_path / name, store, along="time", existing="replace")
    url, apps = server
    apps[:] = [txstore.asgi_app(repo)]
    replies = walk(lambda link: fetch(f"{url}/{link}"), fetch(f"{url}/change?path=t"))
    assert stops(replies) == ["changed time 2020-01-07", "changed time 2020-01-08"]
    assert (
        "4 of the 4 values in this slice differ" in replies[0].text
        and "time 2020-01-07 to 2020-01-08 (2)" in replies[0].text
    )

    (tmp_path / "first.nc").unlink()
    apps[:] = [txstore.asgi_app(repo)]
    reply = fetch(f"{url}/change?path=t")
    assert reply.element("stop") == "1 of 2: rewritten time 2020-01-07" and "first.nc is missing" in reply.text
    assert "Nothing could be compared" in reply.text and reply.captions[1] == "After 9 to 9.75 K"


def test_every_changed_map_of_a_cube_is_offered(repo, get):
    with commit(repo) as store:
        put(store, "run", [0, 1], ["run"], DAYS)
        put(store, "step", [0, 6, 12], ["step"], {"units": "hours", "dtype": "timedelta64[ns]"})
        put(store, "t", np.ones((2, 3, 2, 2, 2)), ["run", "step", "member", "y", "x"])
    with commit(repo) as store:
        for cell in [(0, 2, 1, 0, 0), (1, 0, 0, 1, 1), (1, 1, 1, 0, 1)]:
            zarr.open_array(store, path="t")[cell] = np.nan
    replies = walk(get, get("change", path="t"))
    places = ["2020-01-01, step 12h, member 1", "2020-01-02, step 0h, member 0", "2020-01-02, step 6h, member 1"]
    assert stops(replies) == [f"changed run {place}" for place in places]
    assert all("1 of the 4 values in this slice differs" in each.text for each in replies)
    assert (
        replies[0].pictures[2] == [[INFINITE, TOP // 2], [TOP // 2] * 2]
        and "missing or infinite on one side" in replies[0].text
    )


def test_a_line_and_text_are_stepped_through_by_label(repo, get):
    for days, values, names in [([0, 1, 2], [5.0, 6, 7], "abc"), ([1, 2, 3], [6.0, 9, 8], "bxd")]:
        with commit(repo) as store:
            put(store, "time", days, ["time"], DAYS)
            put(store, "line", values, ["time"], {"units": "m"})
            put(store, "name", np.array([*names], "T"), ["time"])
    line, name = (walk(get, get("change", path=path)) for path in ("line", "name"))
    assert stops(line) == stops(name) == ["changed time 2020-01-03", "added time 2020-01-04", "removed time 2020-01-01"]
    readouts = [
        "7.0 m → 9.0 m at time 2020-01-03",
        "8.0 m, which was added, at time 2020-01-04",
        "5.0 m at time 2020-01-01",
    ]
    assert all(readout in reply.text for readout, reply in zip(readouts, line, strict=True))
    assert "2020-01-02 b b 2020-01-03 c x 2020-01-04 d" in name[0].text and "2020-01-01 a" in name[2].text


def test_stepping_on_from_a_removed_day_compares_again(repo, get):
    write(repo, {0: 0, 1: 1, 2: 2})
    with commit(repo) as store:
        txstore.trim(store, "time", before="2020-01-02")
    removed = get("change", path="t")
    assert removed.captions == ["Before 0 to 0.75 K"] and "before time 2020-01-01 was removed" in removed.text
    following = get(removed.link("›"))
    assert following.field("l0") == "2020-01-02" and following.captions[1:] == [
        "After 1 to 1.75 K",
        "Difference all 0 K",
    ]
    with commit(repo) as store:
        txstore.trim(store, "time", before="2021-01-01")
    assert [each.captions for each in walk(get, get("change", path="t"))] == [
        ["Before 1 to 1.75 K"],
        ["Before 2 to 2.75 K"],
    ]


def test_changes_far_apart_in_a_huge_array_are_each_offered(repo, get):
    with commit(repo) as store:
        zarr.create_array(store, name="a", shape=(10**7, 10**7), chunks=(100, 100), dtype="u1")
    with commit(repo) as store:
        zarr.open_array(store, path="a")[7_654_321, 1_234_567] = 1
        zarr.open_array(store, path="a")[5, 9_000_000] = 2
    replies = walk(get, get("change", path="a"))
    assert stops(replies) == ["changed dim_0 5, dim_1 9000000", "changed dim_0 7654321, dim_1 1234567"]
    assert (
        "0 → 1 at dim_0 7654321, dim_1 1234567" in replies[1].text and "values in this part differs" in replies[1].text
    )
    zoomed = get(replies[1].link("Zoom to the change"))
    assert "stands for several" not in zoomed.text and np.count_nonzero(np.array(zoomed.pictures[2]) == TOP) == 1


def test_cells_are_subtracted_only_from_those_with_the_same_labels(repo, get):
    values = np.arange(8.0).reshape(2, 2, 2)

    def after(*arguments, **options):
        repo.reset_branch("main", start)
        with commit(repo) as store:
            weather(store, *arguments, **options)
        return get("change", rev=repo.lookup_branch("main"), path="t", i0=0)

    with commit(repo) as store:
        weather(store, values)
    start = repo.lookup_branch("main")

    assert "None of the 4 values in this slice differs" in after(values[:, ::-1], lat=(10, -10)).text
    assert "None of the 4 values in this slice differs" in after(values, chunks=(1, 1, 2), compressors=None).text
    assert after(values, lat=(-10, 20)).pictures[2] == [[MISSING, MISSING], [TOP // 2] * 2]
    for reply in (after(values, lat=(1, 2)), after(values, units="degC")):
        assert len(reply.pictures) == 2 and "nothing is subtracted" in reply.text
    reply = after(values, days=(1, 1))
    assert len(reply.pictures) == 1 and "some of them repeat" in reply.text

    repo.reset_branch("main", start)
    with commit(repo) as store:
        turned = values.transpose(2, 0, 1).copy()
        turned[1, 1, 0] = 50
        put(store, "t", turned, ["lon", "time", "lat"], {"units": "K"})
    [reply] = walk(get, get("change", path="t"))
    assert reply.captions == ["Before 4 to 7 K", "After 4 to 50 K", "Difference 0 to 45 K"]
    answer = get("value", path="t", i1=1, before=start).json["text"]
    assert answer == "5.0 K → 50.0 K at lon 1, time 2020-01-02, lat -10"


@pytest.mark.parametrize("most_chunks", [4, 2])
def test_a_change_has_the_figures_of_a_diff_of_values_if_they_are_quick_to_get(repo, get, monkeypatch, most_chunks):
    monkeypatch.setattr("txstore._serve.pages.review.MOST_CHUNKS", most_chunks)
    for values in ([1.0, 2, 3, 4], [1.0, 2.5, 3, 7]):
        with commit(repo) as store:
            put(store, "line", values, chunks=(1,))
    reply = get("change", path="line")
    has_figures = "Cells changed 2 Largest difference 3 Mean difference 1.75 Along dim_0 1 to 3" in reply.text
    assert (has_figures, "Too much has changed" in reply.text) == (most_chunks == 4, most_chunks == 2)
    assert "changed its values" in reply.text
    assert "2 of the 4 values in this slice differ" in reply.text


def test_steps_beyond_the_budget_follow_those_that_were_read(repo, get, monkeypatch):
    monkeypatch.setattr("txstore._serve.pages.review.MOST_CHUNKS", 4)
    write(repo, dict.fromkeys(range(4), 0))
    write(repo, dict.fromkeys(range(4), 1))
    replies = walk(get, get("change", path="t"))
    assert [stop.split()[0] for stop in stops(replies)] == ["changed", "changed", "rewritten", "rewritten"]
    assert "4 of the 4 values in this slice differ" in replies[-1].text


def test_a_comparison_has_all_of_a_branch_and_none_of_main(repo, get):
    write(repo, dict.fromkeys(range(5), 0))
    repo.create_branch("fix")
    for day in (1, 2, 3):
        write(repo, {day: 1}, "fix", message=f"Mend day {day}")
    write(repo, {5: 0}, message="Go on")
    reply = get("compare", rev="fix")
    assert reply.element("commits").startswith("3 commits that main lacks Mend day 3") and "Go on" not in reply.text
    assert "main has 1 commit that fix lacks" in reply.text and "Cells changed 12 " in reply.text
    assert "changed /t changed 2020-01-02 to 2020-01-04" in reply.element("changes") and len(reply.pictures) == 3
    assert "removed 2020-01-06" in get("compare", rev="fix", direct=1).element("changes")
    assert "added 2020-01-06" in get(reply.link("1 commit")).element("changes")

    write(repo, {4: 1}, "fix")
    following = get(reply.link("Next change"))
    assert "Cells changed 12 " in following.text and "Cells changed 16 " in get(following.link("as it is now")).text
    repo.create_tag("v1")
    assert "v1 is not a branch" in get("compare", base="v1", rev="fix").text and get("compare", rev="no").status == 404

    repo.merge_branch("main", into="fix")
    assert get("compare", rev="fix").element("commits").startswith("5 commits that main lacks Merge")


def test_a_comparison_says_whether_it_would_merge_and_pass(repo, get, tmp_path):
    def verdict(branch):
        stored = sorted(tmp_path.rglob("*"))
        reply = get(get("compare", rev=branch).link("Try the merge"))
        assert sorted(tmp_path.rglob("*")) == stored
        return reply.element("fragment")

    write(repo, {0: 1, 1: 1})
    for branch, written in {"good": {0: 2}, "wild": {0: 99}, "clash": {1: 99}}.items():
        repo.create_branch(branch)
        write(repo, written, branch)
    assert "It would merge into main, as a fast-forward. no checks main has no checks" in verdict("good")
    write(repo, {1: 3})
    repo.protect("main", {"arrays": {"t": {"range": [0, 10]}}})
    assert "with a merge commit. passes The result passes the checks of t." in verdict("good")
    assert "the checks would refuse it. fails The result fails the checks of t. t at 2020-01-01: 4 values" in verdict(
        "wild"
    )
    assert re.search(
        "would not merge into main. /t at 2020-01-02: .* By itself it fails .* t at 2020-01-02", verdict("clash")
    )
    repo.merge_branch("good", into="main")
    assert "main has all of these commits already" in verdict("good")


def test_two_corrected_days_in_one_chunk_are_both_offered_from_any_day(repo, get):
    write(repo, dict.fromkeys(range(14), 1), chunk=14)
    write(repo, {3: 2, 7: 2, 9: 2, 12: 2, 14: 1})
    assert stops(walk(get, get("change", path="t")))[:4] == [f"changed time {day_text(day)}" for day in (3, 7, 9, 12)]
    for typed, previous, following in [(2, None, 3), (8, 7, 9), (11, 9, 12), (13, 12, 14)]:
        reply = get("change", path="t", l0=day_text(typed))
        assert get(reply.link("Next change")).field("l0") == day_text(following)
        assert (reply.has_link("Previous change") and get(reply.link("Previous change")).field("l0")) == (
            previous is not None and day_text(previous)
        )


def test_labels_that_change_on_any_axis_are_listed(repo, get):
    values = np.arange(12.0).reshape(2, 3, 2)
    with commit(repo) as store:
        weather(store, values, lat=(10, 20, 30), chunks=(2, 2, 2))
    with commit(repo) as store:
        weather(store, values[:, 1:], lat=(20, 30), chunks=(2, 2, 2))
    reply = get("change", path="t")
    assert "changed /t removed lat 10" in get("commit").text and "Nothing in it changed" not in reply.text
    assert "before lat 10 was removed" in reply.text and 'class="chosen" y1="83.33%"' in reply.html

    repo.create_branch("upside-down")
    with commit(repo, "upside-down") as store:
        zarr.open_array(store, path="lat")[:] = [30, 20]
    reply = get("compare", rev="upside-down")
    assert "/lat changed the order of lat" in reply.text and "reindexed /t its chunks are as they were" in reply.text
    assert "What changed in /t" in reply.text and "4 of the 4 values in this slice differ" in reply.text


def test_a_comparison_opens_on_an_array_whose_values_changed(repo, get):
    for branch, chunks, last in (("main", (1, 2, 2), 2), ("fix", (2, 1, 2), 3)):
        with commit(repo, branch) as store:
            weather(store, np.ones((2, 2, 2)), chunks=chunks)
            put(store, "s", [1, last], ["time"])
        if branch == "main":
            repo.create_branch("fix")
    assert "What changed in /s" in get("compare", rev="fix").text


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(2, 3, "added band 2"), (3, 2, "removed band 2"), (4, 3, "removed band 3"), (3, 3, None), (4, 4, None)],
)
def test_the_bands_of_a_photograph_come_go_and_change(repo, get, before, after, expected):
    for count, last in ((before, 0), (after, 0 if expected else 9)):
        with commit(repo) as store:
            values = (np.arange(1, count + 1)[:, None, None] * np.ones((5, 5))).astype("u1")
            values[-1, 0, 0] += last
            put(store, "a", values, ["band", "y", "x"])
    [reply] = walk(get, get("change", path="a"))
    if expected:
        assert stops([reply]) == [expected] and reply.captions[0].endswith(f"all {max(before, after)}")
    else:
        assert "1 of the" in reply.text and "1 of the 25 values" in get("change", path="a", colours="scale").text


def test_a_chunk_that_was_cleared_in_a_sparse_array_is_in_sight(repo, get):
    with commit(repo) as store:
        array = zarr.create_array(store, name="a", shape=(2000, 2000), chunks=(100, 100), dtype="u2")
        array[100, 100], array[1500, 1500] = 1, 3
    with commit(repo) as store:
        zarr.open_array(store, path="a")[1500, 1500] = 0
    assert "1 of the 4,000,000 values in this slice differs" in get("change", path="a").text


@pytest.mark.parametrize(("labels", "units"), [([0, 1], "days since 2020-01-02"), ([0, 100], "Pa")])
def test_other_units_of_a_coordinate_relabel_its_arrays(repo, get, labels, units):
    with commit(repo) as store:
        weather(store, np.ones((2, 2, 2)))
        put(store, "time", [0, 1], ["time"], {"units": "hPa"} if units == "Pa" else DAYS)
    with commit(repo) as store:
        time = zarr.open_array(store, path="time")
        time[:], time.attrs["units"] = labels, units
    assert "reindexed /t its chunks are as they were, but /time" in get("commit").text


def test_a_stop_among_stations_names_only_its_day(repo, get):
    for value in (0, 1):
        with commit(repo) as store:
            put(store, "time", [0, 1, 2], ["time"], DAYS)
            put(store, "v", np.outer([0, value, 0], np.ones(5)), ["time", "station"])
    [reply] = walk(get, get("change", path="v"))
    assert stops([reply]) == ["changed time 2020-01-02"] and "0.0 → 1.0 at time 2020-01-02, station 0" in reply.text


def test_each_colour_that_changed_has_a_difference(repo, get):
    photograph = np.zeros((3, 4, 4), "u1")
    for _ in range(2):
        with commit(repo) as store:
            put(store, "a", photograph, ["band", "y", "x"])
        photograph[0, :2, 0], photograph[2, 3, 3] = 9, 200
    assert get("change", path="a").captions[2:] == ["Difference in band 0 0 to 9", "Difference in band 2 0 to 200"]


def test_a_check_that_cannot_read_a_source_fails_and_keeps_its_url_to_the_log(repo, get, server):
    with commit(repo) as store:
        put(store, "a", np.ones(2), compressors=None)
    repo.protect("main", {"arrays": {"a": {"range": [0, 10]}}})
    repo.create_branch("fix")
    with commit(repo, "fix") as store:
        store.session.set_virtual_ref("a/c/0", f"{server[0]}/files/a.nc?id=hush", 0, 16)
    reply = get("verdict", base="main", rev="fix")
    assert "a: it cannot be checked" in reply.text and "a.nc" not in reply.html and "hush" not in reply.html


@pytest.mark.parametrize("is_inserted", [False, True])
def test_an_added_cell_is_no_zero_in_a_thinned_difference(repo, get, is_inserted):
    labels = np.arange(2000)
    for kept, value in ((np.delete(labels, 5 if is_inserted else -1), 1.0), (labels, 3.0)):
        with commit(repo) as store:
            put(store, "n", kept, ["n"])
            put(store, "a", np.full(len(kept), value), ["n"])
    assert get("change", path="a").captions[2] == "Difference all 2"
