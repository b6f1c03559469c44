"""A plain table with a row for each key."""
