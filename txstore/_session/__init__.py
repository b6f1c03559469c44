"""Sessions: reading and writing one, and sharing it with other processes."""
