"""Workers, and the barrier at which compiled loops meet."""

import multiprocessing
import threading

import numpy as np
import pytest
from systems import needs_posix

from tickwise.runtime.loops import loop
from tickwise.runtime.threads import Workers, meet, message_from


@loop
def gather_messages(member, barrier, n_rounds):
    """Return the sum of all messages, or -1 if the run is given up."""
    total = 0
    for turn in range(n_rounds):
        if not meet(barrier, member, turn * (member + 1)):
            return -1
        for sender in range(len(barrier) - 1):
            total += message_from(barrier, sender, member)
    return total


def test_every_member_gets_every_message():
    with Workers(3) as workers:
        totals = workers.together(lambda member, barrier: gather_messages(member, barrier, 50))
    assert totals == [6 * np.arange(50).sum()] * 3


def test_of_several_errors_the_first_items_is_raised_and_later_items_are_left():
    second_failed, seen = threading.Event(), []

    def fail(item):
        seen.append(item)
        if item == 0:
            second_failed.wait()
        second_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"), Workers(2) as workers:
        workers.map(fail, range(9))
    assert sorted(seen) == [0, 1]


def test_an_error_asks_a_later_item_that_is_running_to_stop():
    started, was_asked = threading.Event(), []

    def run(item):
        if item == 0:
            started.wait()
            raise ZeroDivisionError
        started.set()
        was_asked.append(workers.stopping.wait(10))

    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.map(run, range(2))
    assert was_asked == [True]


def test_an_error_in_one_member_frees_those_that_wait():
    totals = []

    def run(member, barrier):
        if member == 1:
            raise ZeroDivisionError
        totals.append(gather_messages(member, barrier, 1))

    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.together(run)
    assert totals == [-1]


def threads_of_a_team(n_threads):
    meeting = threading.Barrier(n_threads, timeout=60)
    with Workers(n_threads) as workers:
        return set(workers.together(lambda *_: (meeting.wait(), threading.current_thread())[1]))


def test_threads_serve_one_block_after_another_but_not_two_at_once():
    first = threads_of_a_team(3)
    assert threads_of_a_team(3) == first
    with Workers(3):
        assert threads_of_a_team(3) & first == {threading.current_thread()}


@pytest.mark.filterwarnings("ignore:.*fork")
@needs_posix("fork")
def test_a_forked_child_starts_threads_of_its_own():
    threads_of_a_team(2)
    child = multiprocessing.get_context("fork").Process(target=threads_of_a_team, args=(2,))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_items_take_turns_in_their_order_whichever_is_ready_first():
    last_is_ready, turns, finished = threading.Event(), [], set()

    def first(item):
        last_is_ready.set() if item == 2 else last_is_ready.wait()
        return item

    with Workers(3) as workers:
        workers.in_steps(
            range(9), first, lambda item: turns.append(item) or item, finished.add, most_at_once=3
        )
    assert turns == sorted(finished) == list(range(9))


def test_no_item_waits_for_the_turn_of_one_that_failed():
    second_is_ready, turns = threading.Event(), []

    def first(item):
        second_is_ready.set() if item else second_is_ready.wait()
        return 1 / item

    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.in_steps(range(4), first, turns.append, print, most_at_once=2)
    assert not turns
