"""The append-only log: its state, how entries are found and added, and history."""
