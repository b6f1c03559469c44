"""The calls of a Repository that protect branches and run checks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from txstore._api.base import Connected
from txstore._lazy import txstore
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._runtime import Progress, no_progress

GivenChecks = Mapping[str, Any] | str | os.PathLike[str] | None


class Protections(Connected):
    """The part of `Repository` that keeps mistakes off a branch. Each call imports the checks, as few programs do."""

    def protect(self, branch: str, checks: GivenChecks = None, *, progress: Progress | None = None) -> None:
        """Protect a branch for every writer. It then cannot be reset, amended or deleted, and must pass its checks.

        `checks` is a mapping, or the path of a TOML file. They replace any that the branch has. With None it keeps
        those, and with an empty mapping it has none.

        Raises CheckError if the branch fails the checks already, NotFoundError if there is no such branch, and a
        TxstoreError that names any key which is unknown or has the wrong type.

            repo.protect("main", {"arrays": {"air": {"range": [180, 340], "max_missing": 0.1}}})
        """
        from txstore._commit.checks import operations

        operations.protect(self._connection, branch, checks, progress or no_progress)

    def unprotect(self, branch: str) -> None:
        """Lift a branch's protection, with its checks. Nothing happens if it has none.

        Raises NotFoundError if there is no such branch.
        """
        from txstore._commit.checks import operations

        operations.unprotect(self._log, branch)

    def list_protected(self) -> dict[str, dict[str, Any]]:
        """Return each protected branch with its checks, as a mapping that `protect` would take. It may be empty."""
        from txstore._commit.checks import operations

        return operations.list_protected(self._log)

    def check(
        self,
        rev: str = DEFAULT_BRANCH,
        checks: GivenChecks = None,
        *,
        branch: str | None = None,
        changes_only: bool = False,
        progress: Progress | None = None,
    ) -> txstore.CheckReport:
        """Run checks on a snapshot, and return what fails. Unlike a commit, this looks at `max_age` too.

        - `checks`: as for `protect`. The default is those of a branch.
        - `branch`: that branch. The default is the rev's own if it has checks, and otherwise `main`.
        - `changes_only`: read only what differs from that branch's tip, as a commit does. Otherwise all is read.

        Raises NotFoundError if there is no such rev, and a TxstoreError if there are no checks to run.

            for failure in repo.check("staging").failures:
                print(failure.message)
        """
        from txstore._commit.checks import operations

        return operations.check(
            self._connection, rev, checks, branch, progress or no_progress, changes_only=changes_only
        )
