"""The processes that share a run. Outside `mpi_ranks`, the world is this process alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeVar

import numpy as np

from tickwise.errors import SimulationError

Value = TypeVar("Value")


class OtherRankError(SimulationError):
    """What a collective raises once another rank has failed."""


class LostRankError(OtherRankError):
    """What a collective raises once some rank can no longer be reached. MPI is of no use after it."""


class World:
    """One process, which stands in for the ranks of a launcher.

    The methods are collectives: all ranks call the same ones in the same order, from one thread. A rank that
    is failing calls none, not even in a `finally`; `mpi_ranks` tells the others for it.
    """

    rank, size = 0, 1
    # The same two among the ranks of this machine.
    local_rank, local_size = 0, 1
    # This rank's share of the cores that it may run on. None means all of them.
    n_cores: int | None = None
    # Each rank's machine, by name.
    hosts: Sequence[str] = ()

    @property
    def is_root(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def name_of(self, rank: int) -> str:
        return rank_name(rank, self.hosts)

    def barrier(self) -> None:
        """Wait for all ranks."""

    def allgather(self, value: Value) -> list[Value]:
        """Return every rank's value."""
        return [value]

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's value on the root, and an empty list on the others."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """Return the root's value."""
        return value

    def allreduce(self, values: np.ndarray, operation: Literal["sum", "max"]) -> None:
        """Reduce a contiguous array in place. A sum has no fixed order, so it must be an exact one."""

    def native_allgather(self) -> tuple[int, int, int, int, int]:
        """For compiled code: MPI_Iallgather, MPI_Test, the communicator, MPI_BYTE, and the alarm's address.

        Such code must start right after a `barrier`, and all ranks must see it through. It gives up only
        if the alarm is not 0, or if MPI returns an error, which it stores there. A collective must follow.
        """
        raise NotImplementedError


_world = World()


def rank_name(rank: int, hosts: Sequence[str]) -> str:
    return f"rank {rank} on {hosts[rank]}" if hosts else f"rank {rank}"


def world() -> World:
    return _world


@contextmanager
def within(inner: World) -> Iterator[World]:
    global _world
    outer, _world = _world, inner
    try:
        yield inner
    finally:
        _world = outer


@contextmanager
def alone() -> Iterator[None]:
    """Keep the block's work to this rank, on its own share of the cores."""
    single = World()
    single.n_cores = _world.n_cores
    with within(single):
        yield
