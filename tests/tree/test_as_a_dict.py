"""After any sequence of sets and deletes, a store reads as a dict would, whichever home each key has."""

import asyncio
import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import txstore
from tests.support.keys import GROUP, array, contents, noise, put

FOLDERS = ["", "a", "a/c", "a/0", "a/c/0", "a-b"]
DOCUMENTS = [
    GROUP,
    b"not json",
    *(
        array([2] * rank, chunk_key_encoding={"name": name, "configuration": {"separator": separator}})
        for rank in (0, 1, 2)
        for name in ("default", "v2")
        for separator in "/."
    ),
]
V2_ARRAY = json.dumps({"zarr_format": 2, "shape": [2, 2], "chunks": [1, 1], "dimension_separator": "/"}).encode()

folders = st.sampled_from(FOLDERS)
names = st.sampled_from(["c", "0", "1", "00", "c/0", "c/0/0", "c/1/0", "c.0", "c.0.0", "0.0", "0/0", "0/1", "notes"])
values = st.sampled_from([b"", b"small", noise(0), None])


def key(folder, name):
    return f"{folder}/{name}".lstrip("/")


class StoreAsDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.repo = txstore.Repository.create("memory://")
        self.session = self.repo.writable_session()
        self.model, self.committed = {}, {}

    def change(self, changes):
        put(self.session, changes)
        self.model = {name: value for name, value in (self.model | changes).items() if value is not None}

    @rule(changes=st.dictionaries(st.builds(key, folders, names), values, min_size=1, max_size=4))
    def set_values(self, changes):
        self.change(changes)

    @rule(folder=folders, document=st.sampled_from([*DOCUMENTS, None]))
    def set_v3_document(self, folder, document):
        self.change({key(folder, "zarr.json"): document})

    @rule(folder=folders, name=st.sampled_from([".zarray", ".zattrs"]), document=st.sampled_from([V2_ARRAY, None]))
    def set_v2_document(self, folder, name, document):
        self.change({key(folder, name): document})

    @rule(folder=folders)
    def delete_folder(self, folder):
        self.session.store.delete_dir_sync(folder)
        self.model = {name: value for name, value in self.model.items() if not name.startswith(key(folder, ""))}

    @rule()
    def commit(self):
        self.session.commit("Write", allow_empty=True)
        self.committed = self.model

    @rule()
    def discard(self):
        self.session.discard_changes()
        self.model = self.committed
        for folder in FOLDERS:  # a store refuses a node that was undone, until that is opened again
            self.session.store.get_sync(key(folder, "zarr.json"))

    @invariant()
    def reads_and_lists_as_the_model(self):
        assert contents(self.session) == self.model
        asyncio.run(self.check_folders())

    async def check_folders(self):
        store = self.session.store
        for folder in FOLDERS:
            prefix = key(folder, "")
            below = {name: value for name, value in self.model.items() if name.startswith(prefix)}
            children = sorted({name.removeprefix(prefix).partition("/")[0] for name in below})
            assert sorted([name async for name in store.list_dir(folder)]) == children
            assert sorted(self.session.list_keys(folder)) == sorted(n for n in self.model if n.startswith(folder))
            assert await store.getsize_prefix(folder) == sum(map(len, below.values()))


TestStoreAsDict = StoreAsDict.TestCase
TestStoreAsDict.settings = settings(max_examples=40, stateful_step_count=20)
