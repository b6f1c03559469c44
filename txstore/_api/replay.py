"""The door through which an importer writes a history that was made elsewhere."""

from txstore._commit.replay import Replay, Replayer

__all__ = ["Replay", "Replayer"]
