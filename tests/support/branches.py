"""Two edits of a store, made side by side: on the branches main and side, or in two sessions."""

import pytest

import txstore


def on_two_branches(repo, ours, theirs):
    repo.create_branch("side")
    for branch, edit in (("main", ours), ("side", theirs)):
        with repo.transaction(branch, message="Edit") as store:
            edit(store)


def merged(repo, ours, theirs, **options):
    on_two_branches(repo, ours, theirs)
    repo.merge_branch("side", into="main", **options)
    return repo


def rebased(repo, first, late):
    """Both are made on main, and the late one commits after the first."""
    session = repo.writable_session()
    late(session.store)
    with repo.transaction(message="First") as store:
        first(store)
    session.commit("Late")


def refusal(repo, ours, theirs, **options):
    with pytest.raises(txstore.ConflictError) as raised:
        merged(repo, ours, theirs, **options)
    assert repo.lookup_snapshot("main").message == "Edit"
    return raised.value
