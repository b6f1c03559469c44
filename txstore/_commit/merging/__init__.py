"""The three-way merge, by label and by cell. Merges of branches use it, and so does a rebase that must choose a side.

A merge has a *base* and two *sides*. "Ours" is the tree that the result is made on, and "theirs" is what comes in. It
compares what the three hold, and not how they came to hold it. Each stage looks only at what the one before left open.

three_way        has a plan made, and carries it out
sides            what each side has changed
nodes            the plan: what becomes of each node and key
metadata         the merge of a node's documents
known_files      the merge of what `import_files` has noted on each side
verdict          the conflicts so far, and whether the choice of a side resolves them

dimensions       which dimensions need a lineup, and whether one side changed a label that the other removed
lineup           one dimension's labels in all three versions, and which of them the result has
label_merge      pairs the labels, to make a lineup
rearrangement    whether a side has reordered a dimension that has no labels

versions         one array's three versions, and how their positions pair up
arrays           whether those can be merged, and in which encoding
cubes            what gaps, valid times and mosaics add to that
corrections      the values that both sides have corrected, which a commit refuses even if they are equal
twins            where each version has a chunk of the result
chunks           takes those that one side has ready, unread
contest          settles the others: `cells` merges them, and `collisions` adds up what both sides changed
places           says where a conflict is, by label
"""
