"""A GPU imitated on the host, which runs the shipped CUDA source through the real launch code.

The `gpu` fixture gives a `Device`: the real one if there is one, and this otherwise. While a test holds it,
`open_device()` and `engine="cuda"` use it too, and CPU tensors stand in for CUDA tensors on the host.
`host_gpu.code` has the assertions on what NVRTC makes of a source.

g++ compiles the source against `cuda.h`. Blocks and threads run in a seeded random order, and new memory
holds garbage. A test fails on a barrier that not all of its threads reach, and on work that no event orders
after that of other streams. `pytest -m cuda` takes the GPU if there is one, and its summary says which ran.

These checks are too slow for CI. The first two have passed for the tests of routes; the others have not run
on today's kernels.

    pytest -m cuda --find-races -k "not architecture"
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \\
        ASAN_OPTIONS=detect_leaks=0 pytest -s -m cuda
    pytest -m cuda --compile-every-kernel -k "not architecture"
    pytest -m cuda -k "architecture or wrong_option or bindings or compiles"  # with the extra cuda12
"""
