"""Push and pull. Both are a *transfer*, in which the *receiver* makes again the commits of the *sender* that it lacks.

`spec/transfer.md` has the protocol, and `transfer.py` takes its steps:

1. `inventory.py` finds the commits that are missing, and `scope.py` the branches and tags. That refuses what it must.
2. `rebuilder.py` builds each commit's tree from those that the receiver has. `stock.py` finds the chunks and sources
   among them, `packer.py` copies the other chunks, and `source_rewriter.py` gives the other sources their new places.
   `prefixes.py`, `file_versions.py` and `compared_file.py` serve that.
3. `arrivals.py` appends the commits on a hidden branch.
4. `landing.py` moves or merges each branch, and makes the tags.
"""
