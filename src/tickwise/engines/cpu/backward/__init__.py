"""The compiled backward pass. Here the lanes of a vector are trials, so an edge is read once for all.

Each tick has two steps. The cells take their credit and write their pairs' adjoints, and then the rows of
edges read those, for credit and for weight gradients. The second step takes most of the time, and memory
binds it: with 32 trials an edge reads two cache lines, for four vector operations. Cutting the rows by
target, to keep the adjoints in a nearer cache, gains no more than the shorter rows cost.
"""
