"""Checks as data, and setting, listing, running and lifting them."""

import codecs
import pickle
from datetime import timedelta

import numpy as np
import pytest

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.weather import CHECKS, days, nan_at, write
from txstore._format.entries import Protection
from txstore._log.protection import action_for

TOML = """\
[arrays.air]  # température
range = [180, 340]
max_missing = 0.1

[dimensions.time]
step = "1d"
min_length = 5
"""


@pytest.mark.parametrize(
    "data",
    [
        TOML.encode(),
        codecs.BOM_UTF8 + TOML.encode(),
        TOML.replace("\n", "\r\n").encode("utf-8-sig"),
        TOML[:-1].encode(),
    ],
    ids=["plain", "byte-order mark", "Windows", "no last line end"],
)
def test_a_file_as_people_save_it_gives_the_same_checks(week, tmp_path, data):
    (tmp_path / "checks.toml").write_bytes(data)
    week.protect("main", tmp_path / "checks.toml")
    assert reopened(week).list_protected() == {"main": CHECKS}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TOML.encode("utf-16"), "not UTF-8 text"),
        (TOML.encode("cp1252"), "not UTF-8 text"),
        (TOML.replace('"1d"', "\u201c1d\u201d").encode(), "not valid TOML.*line 6"),
        (TOML.replace("0.1", "0,1").encode(), "not valid TOML.*line 3"),
        (b"# nothing yet\n", "has no checks"),
        (b"[arrays.forecasts.air]\nrange = [0, 1]", r'as in \[arrays."forecasts/air"\]'),
        (b"#" * (2 << 20), "over the limit"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(week, tmp_path, data, cause):
    if data is not None:
        (tmp_path / "checks.toml").write_bytes(data)
    with pytest.raises(txstore.TxstoreError, match=f"(?s)checks.toml.*{cause}"):
        week.protect("main", str(tmp_path / "checks.toml"))
    assert week.list_protected() == {}


@pytest.mark.parametrize(
    ("section", "key", "values"),
    [
        (
            "arrays",
            "range",
            [[340, 180], [1], [1, 2, 3], "180-340", ["a", "b"], [np.nan, 1], [False, True], [0, 10**400]],
        ),
        ("arrays", "max_missing", [10, -0.1, "10%", True, np.nan, None]),
        ("dimensions", "step", [0, -1, "daily", "0d", "1", True, np.inf, [1], timedelta(0), np.timedelta64(1, "M")]),
        ("dimensions", "min_length", [-1, 2.5, "30", True, np.timedelta64(3, "D")]),
        ("dimensions", "max_age", [2, "two days", "1mo", timedelta(days=-1), np.timedelta64("NaT", "s")]),
    ],
)
def test_a_wrong_value_is_refused_with_its_key(week, section, key, values):
    for value in values:
        with pytest.raises(txstore.TxstoreError, match=f"{key} in {section}.it must be") as caught:
            week.protect("main", {section: {"it": {key: value}}})
        assert not isinstance(caught.value, txstore.CheckError)


def test_all_mistakes_are_named_at_once(week):
    checks = {"array": {}, "arrays": {"air": {"rnge": [0, 1]}, "/air": {}, "wind": 1, 3: {}}, "dimensions": ["time"]}
    with pytest.raises(txstore.TxstoreError) as caught:
        week.check(checks=checks)
    assert str(caught.value).splitlines() == [
        "Cannot use the checks:",
        "  There is no key 'array' at the top. Did you mean 'arrays'?",
        "  There is no key 'rnge' in arrays.air. Did you mean 'range'?",
        "  arrays./air is given twice.",
        "  arrays.wind must be a table of checks, as in [arrays.NAME], not 1.",
        "  The names in arrays must be text, not 3.",
        "  dimensions must hold a table for each name, as in [dimensions.NAME], not ['time'].",
    ]
    with pytest.raises(txstore.TxstoreError, match="a mapping or the path of a TOML file"):
        week.protect("main", ["air"])


def test_a_mapping_may_hold_numpy_values_and_timedeltas(week):
    of_time = {"step": np.timedelta64(24, "h"), "min_length": np.int8(5), "max_age": timedelta(hours=36)}
    week.protect(
        "main",
        {
            "arrays": {"/air": {"range": np.array([0, np.inf]), "max_missing": np.float32(0.1)}},
            "dimensions": {"time": of_time},
        },
    )
    assert reopened(week).list_protected()["main"] == {
        "arrays": {"air": {"range": [0, np.inf], "max_missing": 0.1}},
        "dimensions": {"time": {"step": "1d", "min_length": 5, "max_age": "36h"}},
    }


def test_a_branch_that_fails_already_is_not_protected(week):
    write(week, days(2, value=np.nan))
    before = files(folder_of(week))
    with pytest.raises(txstore.CheckError, match="Cannot protect 'main'") as caught:
        week.protect("main", CHECKS)
    assert files(folder_of(week)) == before
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.failures) == (str(caught.value), [txstore.CheckFailure("air", "max_missing", *nan_at(2))])


def test_setting_and_lifting_show_in_the_log_once_each(week):
    week.unprotect("main")
    for checks in (None, None, CHECKS, CHECKS, None):
        week.protect("main", checks)
    assert week.list_protected() == {"main": CHECKS}
    week.protect("main", {})
    assert week.list_protected() == {"main": {}}
    week.unprotect("main")
    entries = [(each.operation, each.name, each.message.partition("\n")[0]) for each in week.ops_log()]
    assert entries[:5] == [
        ("unprotect", "main", ""),
        ("protect", "main", ""),
        ("protect", "main", "with checks of air and time"),
        ("protect", "main", ""),
        ("commit", "main", "Write"),
    ]
    write(week, days(9, value=np.nan))


def test_only_a_branch_can_be_protected(week):
    week.create_tag("v1")
    for call in (week.protect, week.unprotect):
        for name in ("mian", "v1"):
            with pytest.raises(txstore.NotFoundError, match="There is no branch"):
                call(name)


def test_check_takes_the_revs_own_checks_or_else_those_of_main(guarded):
    for name in ("staging", "loose"):
        guarded.create_branch(name)
        write(guarded, days(7, value=np.nan), name)
    guarded.protect("loose", {"arrays": {"air": {"range": [0, 400]}}})
    guarded.create_tag("v1", "staging")
    revs = ["main", "main~0", "staging", "v1", "loose", "loose~1"]
    assert [(guarded.check(rev).branch, guarded.check(rev).ok) for rev in revs] == [
        *[("main", True)] * 2,
        *[("main", False)] * 2,
        *[("loose", True)] * 2,
    ]
    assert guarded.check("staging", branch="loose") and not guarded.check("loose", CHECKS)
    report = guarded.check("staging", changes_only=True)
    assert ([*map(str, report.failures)], report.snapshot_id) == (nan_at(7), guarded.lookup_branch("staging"))


def test_check_never_passes_for_want_of_checks(week):
    week.create_branch("public")
    for checks in (None, {}):
        with pytest.raises(txstore.TxstoreError, match="There are no checks"):
            week.check(checks=checks)
    week.protect("public", CHECKS)
    with pytest.raises(txstore.TxstoreError, match="no checks on 'main'.*branch='public'"):
        week.check()
    with pytest.raises(txstore.TxstoreError, match="cannot be used with"):
        week.check(checks=CHECKS, changes_only=True)


def test_checks_from_a_later_version_stop_commits_to_that_branch_alone(week):
    later = Protection("main", True, b'{"arrays": {"air": {"max_gradient": 5}}}')
    week._log.append(lambda state: action_for(state, later))
    with pytest.raises(txstore.TxstoreError, match="(?s)Upgrade txstore.*'max_gradient'"):
        write(week, days(7))
    week.create_branch("side")
    write(week, days(7), "side")
    week.unprotect("main")
    write(week, days(7))
