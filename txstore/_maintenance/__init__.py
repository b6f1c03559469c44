"""The upkeep of a repository: expiry, collection, repacking, verification, statistics, cloning and relocation."""
