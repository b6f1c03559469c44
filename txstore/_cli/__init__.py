"""The `txstore` command. All printing is here, and nothing slow is imported until a command runs."""

from txstore._cli.app import main

__all__ = ["main"]
