"""A hierarchy of many small arrays."""

import json

import zarr
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync

GROUP_SIZE = 100


def _path(number):
    """Every hundredth node is a group, and the rest are the arrays in it."""
    group, member = divmod(number, GROUP_SIZE)
    return f"group{group}/array{member}" if member else f"group{group}"


async def _set_all(store, documents):
    for key, document in documents.items():
        await store.set(key, Buffer.from_bytes(document))


def create(trial):
    array = zarr.create_array({}, shape=(100,), chunks=(10,), dtype="f4").metadata.to_dict() | {"fill_value": 0}
    group = {"zarr_format": 3, "node_type": "group"}
    documents = {"zarr.json": json.dumps(group).encode()}
    for number in range(trial.size):
        document = (array if number % GROUP_SIZE else group) | {"attributes": {"number": number}}
        documents[f"{_path(number)}/zarr.json"] = json.dumps(document).encode()
    system = trial.create()
    with trial.timed():
        sync(_set_all(system.writer(), documents))
        system.commit("Create the nodes")
    last = trial.size - 1
    assert zarr.open(trial.reopen().reader(), path=_path(last), mode="r").attrs["number"] == last


def edit_one_attribute(trial):
    number = trial.size // 2 | 1
    with trial.timed():
        system = trial.open()
        zarr.open_array(system.writer(), path=_path(number)).attrs["edit"] = trial.repeat
        system.commit("Edit one attribute")
    stored = zarr.open_array(trial.reopen().reader(), path=_path(number), mode="r")
    assert stored.attrs.asdict() == {"number": number, "edit": trial.repeat}
