"""Writes a repository with protected branches.

`python -m tests.format.protected_sampler FOLDER` made golden/protected-branches, which is never written again.
"""

import json
import math
import os
import sys
from pathlib import Path

import txstore
from tests.format.sampler import describe
from tests.support.keys import GROUP, array, commit

CHECKS = {
    "arrays": {"rain": {"range": [-math.inf, 200], "max_missing": 0.5}},
    "dimensions": {"day": {"step": 1, "min_length": 2}},
}
PROTECTIONS = {"main": CHECKS, "public": {}}


def write(folder):
    repo = txstore.Repository.create(folder / "history")
    documents = {
        "zarr.json": GROUP,
        "day/zarr.json": array([2], [2], dimension_names=["day"]),
        "rain/zarr.json": array([2, 2], [1, 2], dimension_names=["day", "x"], attributes={"missing_value": 255}),
    }
    commit(repo, documents | {"day/c/0": bytes([1, 2]), "rain/c/0/0": bytes([3, 255]), "rain/c/1/0": bytes([4, 5])})
    for name in ("public", "lifted"):
        repo.create_branch(name)
        repo.protect(name)
    repo.protect("main", {"arrays": {"rain": {}}})
    commit(repo, {"rain/c/1/0": bytes([6, 7])})
    repo.merge_branch("main", into="public")
    repo.unprotect("lifted")
    repo.delete_branch("lifted")
    repo.protect("main", CHECKS)
    for number in range(21):  # up to a checkpoint, and one entry past it
        repo.create_tag(f"v{number}")


if __name__ == "__main__":
    target = Path(sys.argv[1])
    os.environ["TXSTORE_AUTHOR"] = "sampler"
    write(target)
    described = describe(txstore.Repository.open(target / "history"))
    (target / "history.json").write_text(json.dumps(described, indent=1) + "\n")
