"""Adapters between a repository and other formats and libraries. They use only the public objects."""
