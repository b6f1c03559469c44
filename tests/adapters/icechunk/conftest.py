import sys

collect_ignore_glob = ["test_*.py"] if sys.version_info < (3, 12) else []  # Icechunk needs 3.12
