"""How many cores and how much memory this process may use."""

from numbers import Integral

import numpy as np
import psutil

from tickwise.errors import InputError
from tickwise.runtime.cgroups import headroom_bytes
from tickwise.runtime.operating_system import usable_cores
from tickwise.runtime.ranks import world

MAX_THREADS = 1024


def thread_count(requested: int | None) -> int:
    """Check a thread count. None means every core that the process may run on, or a rank's share."""
    if requested is None:
        return world().n_cores or len(usable_cores())
    if (
        isinstance(requested, bool)
        or not isinstance(requested, Integral)
        or not 1 <= requested <= MAX_THREADS
    ):
        raise InputError(f"threads is {requested!r}; it must be a whole number from 1 to {MAX_THREADS}")
    return int(requested)


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    headroom = headroom_bytes()
    return available if headroom is None else min(available, headroom)


def size_text(n_bytes: float) -> str:
    if n_bytes >= 2**30:
        return f"{n_bytes / 2**30:,.1f} GiB"
    return f"{n_bytes / 2**20:,.1f} MiB" if n_bytes >= 2**16 else f"{n_bytes:,.0f} bytes"


def require_memory(needed_bytes: int, what: str, remedy: str) -> None:
    """Refuse work that cannot fit, before the system kills the process for it."""
    available = available_bytes()
    if needed_bytes > available:
        raise InputError(
            f"{what} needs about {size_text(needed_bytes)} of memory, "
            f"but {size_text(available)} is available; {remedy}"
        )


def keep_freed_memory(n_bytes: int) -> None:
    """Spare work that frees and allocates so much again and again the cost of new pages each time.

    glibc returns freed memory to the system unless the program has freed a larger block before.
    """
    np.empty(n_bytes, np.uint8)
