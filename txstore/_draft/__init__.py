"""A *draft* is a tree with uncommitted changes on top. This package has drafts, and the ways to change one."""
