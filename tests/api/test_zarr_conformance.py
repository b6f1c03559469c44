"""Zarr's own test suite and state machines for stores, with nothing added but fixtures."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test
from zarr.core.buffer import cpu
from zarr.testing.stateful import ZarrHierarchyStateMachine, ZarrStoreStateMachine
from zarr.testing.store import StoreTests

import txstore

MACHINE_SETTINGS = settings(max_examples=15, stateful_step_count=25, suppress_health_check=list(HealthCheck))


class TestStore(StoreTests[txstore.Store, cpu.Buffer]):
    store_cls = txstore.Store
    buffer_cls = cpu.Buffer

    async def set(self, store, key, value):
        store.session._writer.set(key, value.to_bytes(), store._handles)

    async def get(self, store, key):
        reader = store.session._reader
        return cpu.Buffer.from_bytes(reader.fetch(reader.locate(key), slice(None)))

    @pytest.fixture
    def store_kwargs(self, repo):
        return {"session": repo.writable_session()}

    def test_store_repr(self, store):
        assert store.session.snapshot_id in repr(store)

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning", "ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("machine", [ZarrStoreStateMachine, ZarrHierarchyStateMachine])
def test_zarrs_state_machine_finds_no_fault(repo, machine):
    run_state_machine_as_test(lambda: machine(repo.writable_session().store), settings=MACHINE_SETTINGS)
