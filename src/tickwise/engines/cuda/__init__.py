"""The CUDA engine. On the device, the trial is the last axis of every array that has one.

A chunk of ticks is one graph. While it runs, the host takes the spikes and recordings of the chunk before, so
the GPU waits between chunks only for inputs from the host and for recordings of plastic edges.
"""
