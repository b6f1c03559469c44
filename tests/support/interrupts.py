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
        if event in ("call", "c_return") and is_ours:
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
