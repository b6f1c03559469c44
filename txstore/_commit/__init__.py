"""From changes to a log entry: conflict rules, rebases and merges."""
