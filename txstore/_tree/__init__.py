"""The contents of a snapshot: the node table, and each array's index of sorted runs."""
