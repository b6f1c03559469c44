"""Two repositories that exchange commits."""

import txstore
from tests.support.keys import stored


def history(repo, rev="main"):
    """All that is said of each commit, by id."""
    return {c.id: (c.parent_ids, c.message, c.author, c.written_at, c.metadata) for c in repo.ancestry(rev=rev)}


def assert_same(one, other, rev="main"):
    """The two have one history, and each snapshot that both can read holds the same."""
    assert history(one, rev) == history(other, rev)
    expired = {commit.id for repo in (one, other) for commit in repo.ancestry(rev=rev) if commit.expired}
    for snapshot_id in history(one, rev).keys() - expired:
        assert stored(one, snapshot_id) == stored(other, snapshot_id)
    assert one.verify().problems == other.verify().problems == []


def pushed(repo, folder, branch="main", **options):
    """Push to a folder, and open that."""
    repo.push(folder, branch)
    return txstore.Repository.open(folder, **options)


def at_step(number, act):
    """A progress callback that acts once, at its call of that number. It notes in `calls` how many there were."""

    def progress(*_):
        progress.calls += 1
        if progress.calls == number:
            act()

    progress.calls = 0
    return progress
