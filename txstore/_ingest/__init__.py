"""The one writer. Whatever brings data makes Parts of it, and `applier.write` does the rest in two stages.

Planning reads labels and changes nothing:

request                  what is asked for
by_label, by_position    the rules of the two kinds of request. They give each array an `intent`
series, pixels           where each Part's labels go among the stored ones, and on the grid of a mosaic
fit                      whether a variable fits the stored array, or the other files
neighbours               whether the write would spoil the arrays that it leaves alone
planner                  turns intents into a `plan`, with all its problems
routing                  what is written, compared or left as a gap in one array; see `stretches` and `stored_gaps`
refusals                 the errors for data that differs from what is there
runs                     whether each variable keeps the times of its own run
encodings                how each array is to be encoded; `label_encodings` does the same for coordinates
nodes                    the groups to write, and what is in the way

Applying carries the plan out:

applier                  creates, recodes and resizes, and tries a wider encoding where the first did not hold
filler                   moves and places whole chunks, compares, and copies the rest; `blocks` writes values
gatherer                 joins the blocks that share a chunk
valid_times              works out the valid times of gaps
reader                   gets chunks and values out of the Parts

`trim` drops labels by the same means, and `window` does so for a rolling window. `report` and `gap_counts` tell what an
import has done.
"""
