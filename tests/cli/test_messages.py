"""Options in messages become flags, and `-v` shows the log."""

import logging
import pickle
import warnings

import pytest
import zarr
from click.testing import CliRunner

import txstore
from txstore._cli import main
from txstore._cli.terminal import showing_log, with_flags
from txstore._errors import Message, Option, Wording
from txstore._storage.local import LocalStorage

ADVICE = Message("Pass ", Option("allow_duplicates", True), " or ", Option("along", "a b"), Wording("!", "."))


@pytest.mark.parametrize("kind", [txstore.NotFoundError, txstore.ConflictError, UserWarning])
def test_options_survive_quoting_and_pickling(kind):
    error = pickle.loads(pickle.dumps(kind(Message("No. ", txstore.TxstoreError(ADVICE)))))
    assert str(error) == "No. Pass allow_duplicates=True or along='a b'!"
    assert with_flags(error) == "No. Pass --allow-duplicates or --along 'a b'."


def test_a_warning_names_flags(run, monkeypatch):
    monkeypatch.setattr(txstore.Repository, "create", lambda *_, **__: warnings.warn(ADVICE, stacklevel=1))
    assert "Warning: Pass --allow-duplicates" in CliRunner().invoke(main, ["init", "new"]).stderr


def test_a_name_that_looks_like_an_option_is_left_alone(run, repo, tmp_path):
    assert "'append_dim'" in run("log repo append_dim", 1)
    with repo.transaction(message="Add") as store:
        zarr.create_array(store, name="a", shape=(1,), dtype="i4")
    (tmp_path / "overwrite=True.json").write_text("{}")
    message = run("export repo overwrite=True.json", 1)
    assert "overwrite=True.json exists" in message and "pass --overwrite." in message


def test_a_rebase_is_logged_and_a_plain_commit_is_not(repo, caplog, capsys):
    caplog.set_level(logging.INFO, "txstore")
    first, second = repo.writable_session(), repo.writable_session()
    first.commit("First", allow_empty=True)
    assert not caplog.records
    second.commit("Second", allow_empty=True)
    assert caplog.messages == [f"Rebasing onto {first.snapshot_id}, as 'main' has gained 1 commit(s)."]
    assert capsys.readouterr() == ("", "")


def test_verbose_shows_a_retry(run, repo, monkeypatch):
    create = LocalStorage.create

    def lose_a_race(*arguments):
        monkeypatch.setattr(LocalStorage, "create", create)
        repo.writable_session().commit("Rival", allow_empty=True)
        return create(*arguments)

    for flags, lines in ((["-v"], 1), ([], 0)):
        monkeypatch.setattr(LocalStorage, "create", lose_a_race)
        result = CliRunner().invoke(main, [*flags, "tag", "create", "repo", f"v{lines}"])
        assert (result.exit_code, result.stderr.count("Another writer came first")) == (0, lines)


def test_serving_verbosely_shows_each_line_once(capsys):
    with showing_log("txstore", verbose=True), showing_log("txstore", "uvicorn"):
        logging.getLogger("txstore.serve").info("Once")
    assert capsys.readouterr().err == "Once\n"
