"""What tests run in other processes. It imports little, because each process must import it."""

import os
import signal

import numpy as np
import zarr

import txstore


def die_once_while_writing(marker, after_chunks):
    """Makes this process kill itself after storing some chunks, unless another has made the marker file first."""
    from txstore._api.store import Store

    store_value = Store.set
    stored = 0

    async def set_and_die(self, key, *arguments):
        nonlocal stored
        await store_value(self, key, *arguments)
        stored += "/c/" in key
        if stored == after_chunks:
            Store.set = store_value
            try:
                os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    Store.set = set_and_die


def fill_row(writer, row):
    """Writes through a store or a fork, and returns it."""
    store = writer.store if isinstance(writer, txstore.Session) else writer
    zarr.open_array(store, path="x", mode="r+")[row] = row + 1
    return writer


def fail_on_block(block, bad, block_id=None):
    if block_id[0] == bad:
        raise ZeroDivisionError("a task failed")
    return np.asarray(block)
