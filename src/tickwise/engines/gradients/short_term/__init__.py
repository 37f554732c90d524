"""Gradients through the two Tsodyks models, for the reference and CPU engines alike.

Both models are one system, written tick by tick. Between spikes, the recovered resources `x`, the active ones
`y` and the share `v` that a spike would use relax linearly. A spike `s` sends `s w v x`, and takes the state
to `state + s (state after a spike - state)`. So a spike gets credit for what it sends, and for what it takes
from later ones. Of several spikes in a tick, the credit is that of the last.

These orders fix the bits. A source's credit is summed in the order of `ShortTermEdges`, rounded to the dtype
in which gradients cross edges, and added to that from its static edges. A weight's gradient is summed from
the last tick to the first in each trial, and the trials' sums go into a binned sum.
"""
