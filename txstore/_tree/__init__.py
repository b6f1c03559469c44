"""The contents of a snapshot: its tables of nodes and values, and each array's index of sorted runs."""
