"""Ctrl-C at a chosen step. CPython delivers a signal as a function begins, or when a built-in one has returned."""

import sys


def interrupted(step, work):
    """Run work, and interrupt it at one of this thread's steps in txstore.

    Returns how many steps it took, and whether the interrupt came out: Python drops one while it closes a generator.
    """
    steps = 0

    def watch(frame, event, argument):
        nonlocal steps
        is_ours = frame.f_globals.get("__name__", "").startswith("txstore")
        if event in ("call", "c_return") and is_ours and not _looks_at_threads(frame):
            steps += 1
            if steps == step:
                raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return steps, True
    finally:
        sys.setprofile(None)
    return steps, False


def _looks_at_threads(frame):
    """That changes nothing, and takes a step for each frame of every thread that other tests have left."""
    looking = ("_frames", "_name_of", "_dask_tasks", "_fused_pipeline_is_writing")
    return frame.f_code.co_qualname.startswith(looking)
