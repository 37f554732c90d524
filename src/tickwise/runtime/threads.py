"""Worker threads, and the barrier at which compiled loops meet."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np

from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.loops import address_of, inlined, load_acquire, microseconds, store_release, yield_core
from tickwise.runtime.machine_code import aligned_zeros
from tickwise.runtime.operating_system import after_fork

Outcome = TypeVar("Outcome")

# Each member's counter has two cache lines to itself, since they are fetched in pairs.
_WORDS_PER_MEMBER = 16
_SPINS_BEFORE_YIELD = 4000
# A yield that takes this long gave the core to another program. It is counted as a setback.
_SETBACK_MICROSECONDS = 300
# Each setback adds to a member's score, and each meeting takes one away.
_SCORE, _SCORE_PER_SETBACK, _CROWDED_SCORE = 8, 32, 256
_SECONDS_ALONE, _SECONDS_PER_LOOK = 2.0, 0.1
_THREAD_NAME = "tickwise worker"

# Pools that no block is using, by their size. To start and join a thread takes longer than a short run.
_idle_pools: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
after_fork(_idle_pools.clear)


def new_barrier(n_members: int) -> np.ndarray:
    """Return a row for each member, and a last one that says when the run is given up."""
    return aligned_zeros((n_members + 1, _WORDS_PER_MEMBER), np.int64)


def is_worker() -> bool:
    """Whether this thread is one that `Workers` started."""
    return threading.current_thread().name.startswith(_THREAD_NAME)


def _next_of(waiting: deque[tuple[int, Any]]) -> tuple[int, Any] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


class Workers:
    """Threads for the length of a `with` block. Leaving it early, as Ctrl-C does, sets `stopping`."""

    # Shared by all, since a crowded machine stays so from one pass to the next.
    _alone_until = 0.0

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.stopping = threading.Event()
        # The caller is one of the threads. Waking a thread can cost more than a small task.
        try:
            self._pool = _idle_pools[n_threads].pop()
        except IndexError:
            self._pool = ThreadPoolExecutor(max(n_threads - 1, 1), _THREAD_NAME)
        self._barrier = new_barrier(n_threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stopping.set()
        self._barrier[-1, 0] = 1
        if failure is None:
            _idle_pools[self.n_threads].append(self._pool)
        else:
            self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Any], Outcome], items: Iterable[Any]) -> list[Outcome]:
        """Share items among the threads. Of several errors, the first item's is raised."""
        return self._map(function, items, self.n_threads)

    def in_steps(
        self,
        items: Sequence[Any],
        first: Callable[[Any], Any],
        in_turn: Callable[[Any], Any],
        last: Callable[[Any], None],
        *,
        most_at_once: int,
    ) -> None:
        """Pass each item through three functions. The second gets them one by one, and in their order."""
        turns = [threading.Event() for _ in items]

        def run(index: int) -> None:
            prepared = first(items[index])
            # Items are taken in order, so the one before is under way, unless it failed or met Ctrl-C.
            while index and not turns[index - 1].wait(_SECONDS_PER_LOOK):
                if self.stopping.is_set():
                    raise CancelledError
            taken = in_turn(prepared)
            turns[index].set()
            last(taken)

        self._map(run, range(len(items)), min(self.n_threads, most_at_once))

    def _map(self, function: Callable[[Any], Outcome], items: Iterable[Any], n_threads: int) -> list[Outcome]:
        if n_threads <= 1:
            return [function(item) for item in items]
        waiting = deque(enumerate(items))
        outcomes: dict[int, Outcome] = {}
        errors: dict[int, Exception] = {}

        @ieee_mode()
        def work() -> None:
            try:
                while turn := _next_of(waiting):
                    try:
                        outcomes[turn[0]] = function(turn[1])
                    except Exception as error:
                        errors[turn[0]] = error
                        return
            finally:
                waiting.clear()
                # Once it is certain which error comes first, later items need not finish.
                if errors and all(index in outcomes for index in range(min(errors.copy()))):
                    self.stopping.set()

        others = [self._pool.submit(work) for _ in range(min(n_threads, len(waiting)) - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
        if errors:
            raise errors[min(errors)]
        return [outcomes[index] for index in sorted(outcomes)]

    def together(self, function: Callable[[int, np.ndarray], Outcome]) -> list[Outcome]:
        """Run `function(member, barrier)` on all threads at once."""

        def run(member: int) -> Outcome:
            try:
                return function(member, self._barrier)
            except BaseException:
                self._barrier[-1, 0] = 1
                raise

        outcomes = self.map(run, range(self.n_threads))
        if self._barrier[:-1, _SCORE].max() >= _CROWDED_SCORE:
            Workers._alone_until, self._barrier[:-1, _SCORE] = time.monotonic() + _SECONDS_ALONE, 0
        return outcomes

    @property
    def are_crowded(self) -> bool:
        """Whether members have lately waited for a core at many meetings. One thread alone is faster then."""
        return time.monotonic() < Workers._alone_until


@inlined
def meet(barrier: np.ndarray, member: int, message: int) -> bool:
    """Wait until every member has come here as often as this one. False means that the run is given up."""
    n_members, row_bytes = len(barrier) - 1, 8 * _WORDS_PER_MEMBER
    arrivals, is_set_back = barrier[member, 0] + 1, False
    # A member can be one meeting ahead of a reader, so messages alternate between two places.
    barrier[member, 1 + arrivals % 2] = message
    store_release(address_of(barrier) + member * row_bytes, arrivals)
    for other in range(n_members):
        spins = 0
        while load_acquire(address_of(barrier) + other * row_bytes) < arrivals:
            spins += 1
            if spins > _SPINS_BEFORE_YIELD:
                if load_acquire(address_of(barrier) + n_members * row_bytes):
                    return False
                before = microseconds()
                yield_core()
                is_set_back |= microseconds() - before > _SETBACK_MICROSECONDS
    barrier[member, _SCORE] = max(barrier[member, _SCORE] + _SCORE_PER_SETBACK * is_set_back - 1, 0)
    return True


@inlined
def feels_crowded(barrier: np.ndarray, member: int) -> bool:
    return barrier[member, _SCORE] >= 2 * _CROWDED_SCORE


@inlined
def message_from(barrier: np.ndarray, sender: int, member: int) -> int:
    """Return what `sender` brought to the last meeting that `member` left."""
    return barrier[sender, 1 + barrier[member, 0] % 2]
