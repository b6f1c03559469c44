"""A small array whose chunks are single numbers, for tests that care where commits land rather than what they hold."""

import zarr


def create_counters(repo, length=8):
    with repo.transaction("main", message="Create") as store:
        zarr.create_array(store, name="counters", shape=(length,), chunks=(1,), dtype="i4")
    return repo


def session_that_sets(repo, index, value):
    session = repo.writable_session()
    zarr.open_array(session.store, path="counters")[index] = value
    return session


def counters(repo, rev="main"):
    return zarr.open_array(repo.readonly_session(rev=rev).store, path="counters", mode="r")[:].tolist()


def messages(repo):
    """Of the commits to main since the repository was created, oldest first."""
    return [snapshot.message for snapshot in repo.ancestry(branch="main")][-2::-1]
