"""A deterministic simulation of many clients on failing storage. `python -m tools.simulate` runs it at length."""
