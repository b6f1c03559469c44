"""Putting an input's nodes and chunks into a session."""
