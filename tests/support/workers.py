"""What tests run in other processes. It imports little, because each process must import it."""

import contextlib
import os
import signal

import numpy as np
import zarr

import txstore


def die_once_while_writing(marker, after_chunks):
    """Makes this process kill itself after storing some chunks, unless another has made the marker file first."""
    from txstore._objects.writer import ObjectWriter
    from txstore._session.staging import Stage

    stored = 0

    def die_after(owner, name):
        store = getattr(owner, name)

        def store_and_die(*arguments):
            nonlocal stored
            result = store(*arguments)
            stored += 1
            if stored == after_chunks:
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                    os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, name, store_and_die)

    die_after(ObjectWriter, "_add")  # through a fork
    die_after(Stage, "write")  # through a copy


def fill_row(writer, row):
    """Writes through a store or a fork, and returns it."""
    store = writer.store if isinstance(writer, txstore.Session) else writer
    zarr.open_array(store, path="x", mode="r+")[row] = row + 1
    return writer


def fail_on_block(block, bad, block_id=None):
    if block_id[0] == bad:
        raise ZeroDivisionError("a task failed")
    return np.asarray(block)
