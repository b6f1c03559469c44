"""Runs the checks of protected branches. `_model/checks.py` says what a check is, and `_log/protection.py` stores them.

The tip of a branch has passed its checks, so a new snapshot is read only where it differs from that. A *step* is one
position along an array's first dimension, and a *band* is all the chunks that hold the same steps.

guard        stands between an attempt to move a branch and the log
operations   protect, unprotect and check, as a user asks for them
checker      runs a set of checks on a tree
dimensions   the checks of a dimension: its length, its step and its age
values       the checks of an array's values: their range, and the share that is missing
novelty      which chunks differ from those of a version that has passed
survey       reads those chunks, in bounded memory, and counts what it finds
failures     says what has failed and where, by label
"""
