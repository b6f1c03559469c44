"""A tree or a session seen as a dataset. The commit rules, the diff, the writer and the page all look through this.

dataset, array   groups, arrays and dimensions, and which arrays label which; reading and writing one array
tree_dataset     a Dataset over a tree of nodes; `_api/door.py` has the one over a session
coverage         which steps of an array have chunks; `coverage_report` says so by label
diff             what differs between two trees; `value_diff` compares an array's values, with `pairing` and `tally`
"""
