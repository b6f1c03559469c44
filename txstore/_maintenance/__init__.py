"""Upkeep: expiry, collection, repacking, verification, statistics, cloning and relocation."""
