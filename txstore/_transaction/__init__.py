"""Changing a repository: uncommitted changes, conflict rules, commits, merges, and writers in other processes."""
