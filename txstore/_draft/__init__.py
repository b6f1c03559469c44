"""A tree with uncommitted changes on top, and the ways to change it."""
