"""Attributes merge key by key, and lists only where their order is known to mean nothing."""

import pytest
import zarr

import txstore
from tests.support.branches import merged, rebased, refusal


def saving(attributes, path=""):
    return lambda store: zarr.open_group(store, path=path).attrs.put(attributes)


def stored(repo, path=""):
    return zarr.open_group(repo.readonly_session().store, path=path, mode="r").attrs.asdict()


def start(repo, attributes, path=""):
    with repo.transaction(message="Create") as store:
        saving(attributes, path)(store)
    return repo


def plate(*wells, rows="AB"):
    listed = [{"path": f"{row}/1", "rowIndex": rows.index(row), "columnIndex": 0} for row in wells]
    return {"plate": {"rows": [{"name": row} for row in rows], "columns": [{"name": "1"}], "wells": listed}}


def channels(*colours):
    return {"omero": {"channels": [{"label": str(at), "color": colour} for at, colour in enumerate(colours)]}}


# The base, ours, theirs, and what comes of them.
BOTH_KEPT = {
    "keys at any depth": (
        {"a": {"b": {"c": 1, "d": 1}, "e": 1}},
        {"a": {"b": {"c": 2, "d": 1}, "e": 1, "f": None}},
        {"a": {"b": {"c": 1, "d": 2}}},
        {"a": {"b": {"c": 2, "d": 2}, "f": None}},
    ),
    "an object that both add": ({}, {"a": {"b": 1}}, {"a": {"c": 2}}, {"a": {"b": 1, "c": 2}}),
    "wells": tuple({"ome": plate(*wells, rows="ABC")} for wells in ("A", "AB", "AC", "ABC")),
    "wells before version 0.5": tuple(plate(*wells, rows="ABC") for wells in ("A", "AB", "C", "BC")),
    "label images": tuple({"ome": {"labels": [*names]}} for names in ("a", "ab", "ac", "abc")),
    "coordinates": tuple({"coordinates": names} for names in ("a", "a b", "c a", "a b c")),
    "other objects of a list": (channels(0, 0), channels(1, 0), channels(0, 2), channels(1, 2)),
}
CONFLICTING = {
    "one key": ({"a": {"b": 1}}, {"a": {"b": 2}}, {"a": {"b": 3}}),
    "a key and its removal": ({"a": {"b": {"c": 1}}}, {"a": {"b": {"c": 2}}}, {"a": {}}),
    "additions to another list": ({"a": [1]}, {"a": [1, 2]}, {"a": [1, 3]}),
    "items of a list of numbers": ({"scale": [1, 1]}, {"scale": [2, 1]}, {"scale": [1, 2]}),
    "names of classes": ({"labels": ["a"]}, {"labels": ["a", "b"]}, {"labels": ["a", "c"]}),
    "an object and a reordering": (
        {"a": [{"n": 1}, {"n": 2}]},
        {"a": [{"n": 2}, {"n": 1}]},
        {"a": [{"n": 1, "x": 0}, {"n": 2}]},
    ),
    "a well and a row before its own": (plate("B", rows="BC"), plate("B", rows="ABC"), plate("B", "C", rows="BC")),
    "wells in new rows": (plate("A", rows="A"), plate("A", "B"), plate("A", "C", rows="AC")),
}


@pytest.mark.parametrize("combine", [merged, rebased])
@pytest.mark.parametrize("case", BOTH_KEPT)
def test_both_changes_are_kept(repo, case, combine):
    base, ours, theirs, expected = BOTH_KEPT[case]
    combine(start(repo, base), saving(ours), saving(theirs))
    assert stored(repo) == expected


@pytest.mark.parametrize("case", CONFLICTING)
def test_what_conflicts_is_chosen_whole(repo, case):
    base, ours, theirs = CONFLICTING[case]
    [conflict] = refusal(start(repo, base), saving(ours), saving(theirs)).conflicts
    assert (conflict.kind, conflict.attributes) == ("attributes", (*base,))
    repo.merge_branch("side", into="main", on_conflict="theirs")
    assert stored(repo) == theirs


def test_a_choice_decides_only_the_key_that_collides(repo):
    ours, theirs = {"a": {"b": [{"c": 1, "d": 1}]}}, {"a": {"b": [{"c": 2, "d": 0}], "e": 2}}
    error = refusal(start(repo, {"a": {"b": [{"c": 0, "d": 0}]}}), saving(ours), saving(theirs))
    assert "both sides changed a.b[0].c" in str(error)
    repo.merge_branch("side", into="main", on_conflict="theirs")
    assert stored(repo) == {"a": {"b": [{"c": 2, "d": 1}], "e": 2}}


def test_two_increments_of_a_key_conflict_in_a_rebase(repo):
    increment = saving({"runs": {"count": 2}})
    with pytest.raises(txstore.ConflictError, match="runs"):
        rebased(start(repo, {"runs": {"count": 1}}), increment, increment)


def test_two_new_groups_with_other_attributes_conflict_in_a_rebase(repo):
    with pytest.raises(txstore.ConflictError, match="new"):
        rebased(start(repo, {}), saving({}, "new"), saving({"a": 1}, "new"))


def test_both_sides_can_add_an_images_first_label_image(repo):
    merged(start(repo, {}), saving({"labels": ["cells"]}, "labels"), saving({"labels": ["nuclei"]}, "labels"))
    assert stored(repo, "labels") == {"labels": ["cells", "nuclei"]}
